# Values for the prometheus-adapter chart. They give Onbrief's autoscalers their one metric.
rules:
  external:
    - seriesQuery: 'onbrief:work{namespace!=""}'
      resources:
        overrides:
          namespace: {resource: namespace}
      name: {matches: "^onbrief:work$", as: onbrief_work}
      metricsQuery: sum by (release, service) (<<.Series>>{<<.LabelMatchers>>})
