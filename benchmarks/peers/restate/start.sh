#!/bin/sh
# start.sh PORT DATA_FOLDER serves service.py on one Restate node. It also takes the next 3 ports.
set -e
cd "$(dirname "$0")"
admin=127.0.0.1:$(($1 + 1)) node=127.0.0.1:$(($1 + 2)) service_port=$(($1 + 3))
trap 'kill $restate $service; wait' TERM

DO_NOT_TRACK=1 RESTATE_BASE_DIR=$2 RESTATE_INGRESS__BIND_ADDRESS=127.0.0.1:$1 \
    RESTATE_ADMIN__BIND_ADDRESS=$admin RESTATE_BIND_ADDRESS=$node \
    RESTATE_ADVERTISED_ADDRESS=http://$node \
    node_modules/@restatedev/restate-server-*/bin/restate-server --no-logo -c restate.toml &
restate=$!
# Granian is faster here than Hypercorn, which Restate's manual shows.
venv/bin/granian service:app --interface asginl --http 2 --no-ws --loop uvloop \
    --log-level warning --host 127.0.0.1 --port $service_port &
service=$!

until curl --fail --silent --noproxy '*' --output /dev/null "http://$admin/deployments" \
    --header 'content-type: application/json' --data "{\"uri\": \"http://127.0.0.1:$service_port\"}"
do
    kill -0 $restate
    kill -0 $service
    sleep 0.02
done
echo "ready 127.0.0.1:$1"
wait
