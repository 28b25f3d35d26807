# Example Prometheus alert rules for `gpumon --export`. They expect a scrape job named "gpumon".
groups:
  - name: gpumon
    rules:
      - alert: EngineRanOutOfMemory
        expr: |
          gpumon_cause{cause!~"none|unknown|not_memory|killed|kv_pressure"} == 1
          and ignoring (cause, outcome) gpumon_outcome{outcome="failed"} == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} failed: {{ $labels.cause }}"

      # Without its screen, gpumon ends when the engine does, often before the next scrape.
      - alert: EngineIsGone
        expr: up{job="gpumon"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer; the diagnosis is at the end of its output"

      - alert: EngineIsStuckStarting
        expr: gpumon_phase == 1 and ignoring (phase, outcome) gpumon_outcome{outcome="starting"} == 1
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has been in phase {{ $labels.phase }} for 20 minutes"

      - alert: KvCacheIsTooSmall
        expr: gpumon_cause{cause="kv_pressure"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is preempting or queueing requests for want of cache"

      - alert: GpuHeadroomIsThin
        expr: gpumon_gpu_capacity_bytes - gpumon_gpu_used_bytes < 512 * 1024 * 1024
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} has {{ $value | humanize1024 }}B free"

      - alert: GpuDriverIsHung
        expr: gpumon_sample_age_seconds > 60
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The driver of {{ $labels.instance }} has not answered for {{ $value | humanizeDuration }}"
