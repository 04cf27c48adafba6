#!/bin/sh
exec node "$(dirname "$0")/serve.mjs" "$@"
