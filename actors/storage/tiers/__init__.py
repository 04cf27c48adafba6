"""Storage in two tiers: Redis holds what is in use, and the object store idle agents and history.

    commit ──▶ Redis ──ship──▶ log ──fold──▶ image and undo records
                 ▲                              │
                 └───────────── thaw ───────────┘

Every five seconds the *archiver* ships what changed to the log, many agents to an object. Within
minutes it folds the log into each agent's own *image*, and keeps the values that it overwrites as
undo records, which are the agent's history. An idle agent whose image is current leaves Redis.

The invariants, each of which is stated again by the module that keeps it:

1. Redis is the only commit point and the only fence. Nothing here acknowledges a write.
2. Whatever differs between Redis and the object store is marked in Redis, or is in the log.
3. Each entry of the log is the whole app at one moment.
4. Redis drops data only after it was compared with what the object store gave back.
5. An object never changes, and its name is never used again. Redis says which image is current.
6. An object is deleted only when no image that is current, recent or pinned names it, or when
   its agent is purged.
7. One archiver acts at a time. Each has a *term*, which every script that it runs checks.
"""
