# Prometheus rules for a scrape job named `roost`. See docs/operations.md.
groups:
  - name: roost
    rules:
      - alert: RoostNodeDown
        expr: up{job="roost"} == 0
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} does not answer. If no node does, check Redis and the token."
      - alert: RoostRequestsFail
        expr: sum(rate(roost_ingress_failures_total[5m])) / sum(rate(roost_ingress_requests_total[5m])) > 0.01
        for: 5m
        annotations:
          summary: Over 1 % of requests to agents fail. `roost tail` shows why.
      - alert: RoostTurnStuck
        expr: max(roost_stuck_turn_agents) > 0
        for: 1m
        annotations:
          summary: "Agents with a stuck turn: {{ $value }}. `roost agents stack` shows where, and `roost agents restart` ends it."
          agents: '{{ range query `max by (agent) (roost_troubled_agent{trouble="stuck-turn"})` | sortByLabel "agent" }}{{ .Labels.agent }} {{ end }}'
      - alert: RoostSendStuck
        expr: max(roost_stuck_send_agents) > 0
        for: 10m
        annotations:
          summary: "Agents with stuck sends: {{ $value }}. `roost agents show` says why."
          agents: '{{ range query `max by (agent) (roost_troubled_agent{trouble="stuck-send"})` | sortByLabel "agent" }}{{ .Labels.agent }} {{ end }}'
      - alert: RoostAgentCannotStart
        expr: max(roost_cannot_start_agents) > 0
        for: 5m
        annotations:
          summary: "Agents that cannot start: {{ $value }}. Their jobs wait. `roost tail` shows why."
          agents: '{{ range query `max by (agent) (roost_troubled_agent{trouble="cannot-start"})` | sortByLabel "agent" }}{{ .Labels.agent }} {{ end }}'
      - alert: RoostWorkOverdue
        expr: max(roost_overdue_agents) > 0
        for: 15m
        annotations:
          summary: "Agents with an overdue job or send: {{ $value }}. It was due over a minute ago."
          agents: '{{ range query `max by (agent) (roost_troubled_agent{trouble="overdue"})` | sortByLabel "agent" }}{{ .Labels.agent }} {{ end }}'
      - alert: RoostObjectStoreBehind
        expr: max(roost_object_store_behind_seconds) > 30
        for: 2m
        annotations:
          summary: "The object store is {{ $value | humanizeDuration }} behind Redis. `roost doctor` says why."
      - alert: RoostAgentDamaged
        expr: max(roost_damaged_agents) > 0
        for: 1m
        annotations:
          summary: "Agents with a missing or damaged object: {{ $value }}. `roost tail` names the objects."
          agents: '{{ range query `max by (agent) (roost_troubled_agent{trouble="damaged"})` | sortByLabel "agent" }}{{ .Labels.agent }} {{ end }}'
      - alert: RoostRedisMemoryLow
        expr: max(roost_redis_memory_used_bytes / (roost_redis_memory_limit_bytes > 0)) >= 0.9
        for: 1m
        annotations:
          summary: "Redis uses {{ $value | humanizePercentage }} of its memory. Once it is full, no data can be added."
      - alert: RoostNodeMemoryLow
        expr: roost_node_memory_used_bytes / roost_node_memory_limit_bytes >= 0.9
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its memory."
      - alert: RoostNodeDiskLow
        expr: roost_node_disk_used_bytes / roost_node_disk_limit_bytes >= 0.9 and roost_node_disk_limit_bytes - roost_node_disk_used_bytes < 20e9
        for: 1m
        annotations:
          summary: "The disk of {{ $labels.instance }} is {{ $value | humanizePercentage }} full. Redis stops when its disk is full."
      - alert: RoostIngressBusy
        expr: rate(roost_ingress_cpu_seconds_total[5m]) > 0.8
        for: 10m
        annotations:
          summary: "An ingress of {{ $labels.instance }} uses most of its core. The node has no core for another, or its busiest sockets are all on that one."
      - alert: RoostBuildsDiffer
        expr: min(roost_ingress_build) != max(roost_ingress_build)
        for: 5m
        annotations:
          summary: A node has not followed the last deploy. Run `roost doctor`.
