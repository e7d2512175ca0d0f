# Code from Git, data from a container, a model from each Ray step, and a container that picks the best.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: pipeline-
spec:
  serviceAccountName: workflow
  entrypoint: main
  archiveLogs: true
  templates:
    - name: main
      steps:
        - - {name: prepare, template: prepare}
        - - name: train
            template: train
            withItems: ["0.001", "0.01", "0.05"]
            arguments:
              parameters: [{name: rate, value: "{{item}}"}]
              artifacts: [{name: data, from: "{{steps.prepare.outputs.artifacts.data}}"}]
        - - {name: pick, template: pick}

    - name: prepare
      container:
        image: lab.local/busybox:1 # any image with a shell
        command: [sh, -c, 'mkdir /tmp/data && for x in 1 2 3 4 5; do echo $x,$((3 * x)); done > /tmp/data/points.csv']
      outputs:
        artifacts: [{name: data, path: /tmp/data}]

    - name: train
      inputs:
        parameters: [{name: rate}]
        artifacts:
          - name: code
            path: .
            git:
              repo: http://git.lab/cgi-bin/git/code # the lab serves examples/code
              usernameSecret: {name: lab-stores, key: user}
              passwordSecret: {name: lab-stores, key: password}
          - {name: data, path: data}
      plugin:
        rayshare:
          entrypoint: python train.py {{inputs.parameters.rate}}
          env:
            - name: TRACKING_TOKEN
              valueFrom: {secretKeyRef: {name: tracking, key: token}}
      outputs:
        artifacts:
          # Argo gathers the artifacts of a loop only by a folder that they have in common.
          - name: model
            path: models/{{inputs.parameters.rate}}
            archive: {none: {}}
            s3: {key: "{{workflow.name}}/models/{{inputs.parameters.rate}}"}

    - name: pick
      inputs:
        artifacts: [{name: models, path: /tmp/models, s3: {key: "{{workflow.name}}/models"}}]
      container:
        image: lab.local/busybox:1
        command: [sh, -c, 'cd /tmp/models && grep . */loss | sort -t: -k2 -n | head -1 | cut -d/ -f1 > /tmp/best']
        securityContext: {runAsUser: 8737} # the owner of the files that Argo has loaded
      outputs:
        parameters: [{name: best, valueFrom: {path: /tmp/best}, globalName: best}]
