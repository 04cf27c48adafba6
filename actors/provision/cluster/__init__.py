"""Runs Roost on many machines.

    daemon ──▶ node ──▶ Ray and the launcher

`daemon` keeps a `node` process running. Through `membership` it takes part in the replicated Redis
(`redis_group`) and in the `election` of the head. `head` carries out deploys:
`releases` keeps them in Redis, and `rollout` makes every node serve one. `load` decides how many
ingresses and nodes there should be, `ingress_scaler` has Ray Serve run those ingresses, and `drain`
empties the other nodes. `failure_detector` finds the machines that have vanished.
The head and the nodes talk through `actors.runtime.control_plane`.
"""
