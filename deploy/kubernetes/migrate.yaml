apiVersion: batch/v1
kind: Job
metadata: {name: ledgerhook-migrate}
spec:
  # A Job's template is immutable, so the finished Job must be deleted before the next upgrade.
  ttlSecondsAfterFinished: 300
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: ledgerhook
          args: [migrate]
