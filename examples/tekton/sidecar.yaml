# A step that has only wget asks the sidecar to run a job, and polls until it has ended.
apiVersion: tekton.dev/v1
kind: TaskRun
metadata:
  generateName: sidecar-
spec:
  serviceAccountName: workflow
  taskSpec:
    sidecars:
      - name: rayshare
        image: lab.local/rayshare:current # your build of rayshare
        args: [plugin] # no command, so that Tekton can stop the sidecar
    steps:
      - name: call
        image: lab.local/busybox:1 # any image with a shell and wget
        script: |
          #!/bin/sh
          request='{"template": {"name": "greet", "plugin": {"rayshare": {"entrypoint": "echo hello from Ray"}}}}'
          refused=0
          while [ "$refused" -lt 30 ]; do
            # The first calls may come before the sidecar listens.
            reply=$(wget -qO- --post-data "$request" http://127.0.0.1:4368/api/v1/template.execute) || refused=$((refused + 1))
            [ "$reply" = "$last" ] || echo "$reply"
            case $reply in
              '{"node":{"phase":"Succeeded"'*) exit 0 ;;
              '{"node":{"phase":"Failed"'* | '{"node":{"phase":"Error"'*) exit 1 ;;
            esac
            last=$reply
            sleep 1
          done
          exit 1
