# For the image's login shells. Before a worker starts, KubeRay runs `ray health-check --address
# HOST:PORT` in one until it succeeds. Ray's own check never would, since it has no certificate.
ray() {
  if [ "$1 $2" = "health-check --address" ]; then
    timeout 5 bash -c ': < "/dev/tcp/$1/$2"' - "${3%:*}" "${3##*:}"
  else
    command ray "$@"
  fi
}
