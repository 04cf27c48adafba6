#!/bin/sh
# start.sh PORT DATA_FOLDER serves actors.mjs on Rivet's engine. It also takes PORT+1 and PORT+10.
export RIVETKIT_STORAGE_PATH="$2" NODE_ENV=production RIVET_NODE_VERSION=1
export RIVET_RUN_ENGINE=1 RIVET_RUN_ENGINE_HOST=127.0.0.1 RIVET_RUN_ENGINE_PORT="$1"
export RIVET__TELEMETRY__ENABLED=false DO_NOT_TRACK=1
# These make Rivet faster than it is by default.
export RIVET__GUARD__TCP_NODELAY=true RIVET_INSPECTOR_DISABLE=1 RIVET_LOG_LEVEL=warn RUST_LOG=warn
mkdir -p "$2"
exec node "$(dirname "$0")/actors.mjs"
