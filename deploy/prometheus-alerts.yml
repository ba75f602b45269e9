groups:
  - name: streamer
    rules:
      - alert: StreamerDown
        expr: up{job="streamer"} == 0
        for: 1m
        annotations:
          summary: The daemon does not answer.
      - alert: StreamerStalled
        expr: changes(streamer_status_time_seconds[2m]) == 0
        for: 2m
        annotations:
          summary: The daemon answers, but its pipeline has stopped.
      - alert: StreamerNotStoring
        expr: streamer_stored == 0
        for: 30s
        annotations:
          summary: Counts are not reaching the disk.
      - alert: StreamerDiskLow
        expr: streamer_disk_free_bytes < 1e9
        for: 5m
        annotations:
          summary: Under 1 GB is free, and pictures will soon be given up.
      - alert: StreamerLosingFrames
        expr: >
          sum by (instance) (rate(streamer_frames_total{outcome=~"shed|lost|rejected|unusable"}[5m]))
          > 0.1 * sum by (instance) (rate(streamer_frames_total{outcome!="repeated"}[5m]))
        for: 5m
        annotations:
          summary: Over a tenth of the frames are not being analysed.
      - alert: StreamerAlert
        expr: streamer_alert == 1
        for: 30s
        annotations:
          summary: "{{ $labels.kind }}: {{ $labels.subject }}"
