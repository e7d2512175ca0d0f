//go:build e2e

package e2e

import (
	"encoding/json"
	"io"
	"strings"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/sharing"
)

// These are as test/lab/stores has them.
const (
	storeAddress, storeBucket = nodeAddress + ":8333", "artifacts"
	storeUser, storePassword  = "lab", "only-in-the-lab"
)

func (s *scenario) store() *minio.Client {
	s.needLab()
	store, err := minio.New(storeAddress, &minio.Options{Creds: credentials.NewStaticV4(storeUser, storePassword, "")})
	require.NoError(s, err)
	return store
}

// storedKeys lists what the artifact repository has for a run.
func (s *scenario) storedKeys(run client.Object) (keys []string) {
	for object := range s.store().ListObjects(s.Context(), storeBucket,
		minio.ListObjectsOptions{Prefix: run.GetName() + "/", Recursive: true}) {
		assert.NoError(s, object.Err)
		keys = append(keys, object.Key)
	}
	return keys
}

func (s *scenario) openStored(node wfv1.NodeStatus, name string) *minio.Object {
	s.Helper()
	artifact := node.Outputs.GetArtifactByName(name)
	require.NotNil(s, artifact, "node %s has no artifact %s: %s", node.DisplayName, name, node.Message)
	object, err := s.store().GetObject(s.Context(), storeBucket, artifact.S3.Key, minio.GetObjectOptions{})
	require.NoError(s, err)
	return object
}

func (s *scenario) readStored(node wfv1.NodeStatus, name string) string {
	s.Helper()
	text, err := io.ReadAll(s.openStored(node, name))
	require.NoError(s, err)
	return string(text)
}

// checkHidden looks for secrets in all that rayshare, Kubernetes and Ray say of a run.
func (s *scenario) checkHidden(run client.Object, secrets ...string) {
	s.Helper()
	shown := s.run("kubectl", "get", "configmaps,rayjobs,rayclusters,jobs,pods,events,workflows,workflowtasksets", "--output=json")
	assert.Contains(s, shown, s.records(run)[0].Job)
	for _, cluster := range s.clustersUsed(run) {
		for _, path := range []string{"/api/jobs/", "/api/v0/runtime_envs?detail=true&limit=10000", "/api/v0/actors?detail=true&limit=10000",
			"/api/v0/tasks?detail=true&limit=10000"} {
			var answer json.RawMessage
			s.answered(cluster.Name+" answers "+path, func() error { return s.askRay(cluster, path, &answer) })
			shown += string(answer)
		}
	}
	for _, secret := range secrets {
		assert.False(s, strings.Contains(shown, secret), "%s can be read", secret) //nolint:testifylint // NotContains would print all of it
	}
}

// awaitNoFolder waits until no node of the job's cluster has anything of its folder.
func (s *scenario) awaitNoFolder(cluster sharing.ClusterRef, job string) {
	s.Helper()
	for _, node := range []victim{headOf(cluster), workerOf(cluster)} {
		s.eventually("the files of "+job+" are gone", func(c *assert.CollectT) { assert.Empty(c, s.filesOf(node, job)) })
	}
}

func (s *scenario) filesOf(node victim, job string) string {
	return s.shellOn(node, "cd /var/lib/rayshare && ls -d jobs/"+job+" 2>/dev/null; true")
}

// shellOn runs a line in Ray's container.
func (s *scenario) shellOn(node victim, line string) string {
	pods := s.pods(node)
	require.NotEmpty(s, pods)
	return s.run("kubectl", "exec", pods[0].Name, "--container", pods[0].Spec.Containers[0].Name, "--", "sh", "-c", line)
}

func (s *scenario) secret(name, token string) *corev1.Secret {
	secret := &corev1.Secret{}
	s.create("{metadata: {name: $POOL-"+name+"}, stringData: {TOKEN: "+token+"}}", secret)
	return secret
}
