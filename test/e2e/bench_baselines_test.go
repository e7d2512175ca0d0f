//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"os/exec"
	"path/filepath"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/sharing"
)

// baselineCluster has the pods of the lab's default profile, with the probes and the grace period that rayshare gives them.
const baselineCluster = `rayVersion: 2.54.0
headGroupSpec:
  rayStartParams: {num-cpus: "0", object-store-memory: "100000000"}
  template: &pod
    spec:
      terminationGracePeriodSeconds: 10
      containers:
      - name: ray
        image: $IMAGE
        resources: {requests: {cpu: 50m, memory: 512Mi}, limits: {memory: 4Gi}}
        startupProbe: {httpGet: {path: /api/healthz, port: 52365}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 630}
        readinessProbe: {httpGet: {path: /api/healthz, port: 52365}, periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 10}
workerGroupSpecs:
- groupName: cpu
  replicas: 1
  minReplicas: 1
  maxReplicas: 1
  rayStartParams: {num-cpus: "2", object-store-memory: "100000000"}
  template: *pod`

const rayJobHead = `apiVersion: ray.io/v1
kind: RayJob
metadata: {generateName: baseline-, labels: {baseline: $POOL}}
spec:
  entrypoint: ` + benchJob + "\n"

// rayJobWithCluster has a submitter pod, since no other log outlasts the cluster.
var rayJobWithCluster = rayJobHead + `  shutdownAfterJobFinishes: true
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      containers: [{name: submitter, image: "$IMAGE", resources: {requests: {cpu: 10m}}}]
  rayClusterSpec:
` + indent(4, baselineCluster)

// rayJobOnStanding needs no submitter pod, since the cluster keeps the log.
const rayJobOnStanding = rayJobHead + `  submissionMode: HTTPMode
  clusterSelector: {ray.io/cluster: $POOL}`

func resourceTemplate(rayJob string) string {
	return `resource:
  action: create
  setOwnerReference: true
  successCondition: status.jobStatus == SUCCEEDED
  failureCondition: status.jobDeploymentStatus == Failed
  manifest: |
` + indent(4, rayJob)
}

// kubectlTask creates a RayJob and watches it. The lab has no image of kubectl, so it lends its own copy.
func (s *scenario) kubectlTask(rayJob string) string {
	kubectl, err := exec.LookPath("kubectl")
	require.NoError(s, err)
	kubectl, err = filepath.EvalSymlinks(kubectl)
	require.NoError(s, err)
	return `taskSpec:
  volumes: [{name: kubectl, hostPath: {path: ` + kubectl + `}}]
  steps:
  - name: ray
    image: $IMAGE
    volumeMounts: [{name: kubectl, mountPath: /bin/kubectl, readOnly: true}]
    env:
    - name: RAYJOB
      value: |
` + indent(8, rayJob) + `    command: [bash, -c, 'kubectl wait --timeout 10m --for jsonpath={.status.jobStatus}=SUCCEEDED "` + "`" + `kubectl create -o name -f - <<<"$RAYJOB"` + "`" + `"']`
}

// allowRayJobs lets the baselines' steps create RayJobs, and deletes those at the end.
func (s *scenario) allowRayJobs() {
	s.run("kubectl", "create", "role", s.pool, "--verb=create,get,list,watch,patch", "--resource=rayjobs,workflowtaskresults")
	s.run("kubectl", "create", "rolebinding", s.pool, "--role="+s.pool, "--serviceaccount="+s.namespace+":workflow")
	s.Cleanup(func() {
		s.run("kubectl", "delete", "role,rolebinding", s.pool)
		s.run("kubectl", "delete", "rayjobs", "--selector=baseline="+s.pool)
	})
}

// startStanding returns a cluster that has already run a job.
func (s *scenario) startStanding() *rayv1.RayCluster {
	cluster := &rayv1.RayCluster{}
	s.create("metadata: {name: $POOL}\nspec:\n"+indent(2, baselineCluster), cluster)
	s.run("kubectl", "wait", "raycluster/"+cluster.Name, "--for=condition=RayClusterProvisioned", "--timeout="+patience.String())
	require.NoError(s, s.runDirectly(ray.Client{URL: s.headURL(sharing.RefTo(cluster))}, nil))
	return cluster
}

func (s *scenario) headURL(ref sharing.ClusterRef) string {
	cluster := &rayv1.RayCluster{}
	require.NoError(s, api.Get(s.Context(), s.key(ref.Name), cluster))
	return "http://" + cluster.Status.Head.PodIP + ":8265"
}

// nearRay returns a client that goes past the API server.
func (s *scenario) nearRay(cluster sharing.ClusterRef) ray.Client {
	return ray.Client{URL: s.headURL(cluster), Token: s.ray(cluster).Token}
}

// runDirectly is the floor: the job straight to the Jobs API, with no log, outputs or record.
func (s *scenario) runDirectly(dashboard ray.Client, runtimeEnv json.RawMessage) error {
	id := s.pool + "-" + rand.String(8)
	if err := dashboard.Submit(s.Context(), ray.Submission{ID: id, Entrypoint: benchJob, RuntimeEnv: runtimeEnv}); err != nil {
		return err
	}
	return wait.PollUntilContextTimeout(s.Context(), 100*time.Millisecond, patience, false, func(ctx context.Context) (bool, error) {
		job, err := dashboard.Job(ctx, id)
		if job.Status == ray.Failed {
			err = &ray.HTTPError{Body: job.Message}
		}
		return job.Status == ray.Succeeded, err
	})
}
