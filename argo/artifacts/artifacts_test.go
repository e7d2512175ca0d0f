package artifacts

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

const (
	inS3 = "s3: {endpoint: store, bucket: b, accessKeySecret: {name: s3, key: user}, secretKeySecret: {name: s3, key: password}}"
	// withLogs is a repository's own setting.
	withLogs = "archiveLogs: true, " + inS3
)

func nodeOf(t *testing.T, repository, spec, template string) Node {
	n := Node{Workflow: &wfv1.Workflow{}, ID: "wf-123", Template: &wfv1.Template{}}
	require.NoError(t, yaml.UnmarshalStrict([]byte("{metadata: {name: wf}, spec: {"+spec+"}, status: {startedAt: '1970-01-01T00:01:00Z', "+
		"artifactRepositoryRef: {artifactRepository: {"+repository+"}}}}"), n.Workflow))
	require.NoError(t, yaml.UnmarshalStrict([]byte("{name: train, "+template+"}"), n.Template))
	n.FillIn = func(text string, more map[string]string) (string, error) {
		return strings.NewReplacer("{{workflow.name}}", "wf", "{{pod.name}}", more["pod.name"]).Replace(text), nil
	}
	return n
}

func TestOutputsGetTheKeysOfAContainers(t *testing.T) {
	set, noLog := nodeOf(t, withLogs, "serviceAccountName: team",
		`outputs: {artifacts: [{name: a, path: x/model}, {name: b, path: x/model/, archive: {none: {}}},
		{name: c, path: ., archive: {zip: {}}}, {name: d, path: d, s3: {key: "own/{{pod.name}}"}}]}`).Set()
	require.NoError(t, noLog)
	var keys []string
	for _, output := range Decode(append(set.Outputs, *set.Log)) {
		keys = append(keys, output.S3.Key)
		assert.Empty(t, output.S3.Bucket, "Argo too leaves the repository out")
	}
	assert.Equal(t, []string{"wf/wf-train-123/a.tgz", "wf/wf-train-123/model", "wf/wf-train-123/c.zip", "own/wf-train-123",
		"wf/wf-train-123/main.log"}, keys)
	assert.Equal(t, "team", set.ServiceAccount)
	assert.Len(t, set.Credentials, 2)

	direct := set.Choose([]string{"a"}).Outputs[0]
	assert.Equal(t, "s3://b/wf/wf-train-123/a-60", direct.Reference.URI)
	assert.JSONEq(t, `{"name": "a", "path": "x/model", "archive": {"none": {}}, "s3": {"key": "wf/wf-train-123/a-60"}}`,
		string(direct.Location))
}

func TestStepWithSourcesOfItsOwnGetsOnlyTheirCredentials(t *testing.T) {
	set, _ := nodeOf(t, inS3, "",
		`inputs: {artifacts: [{name: a, git: {repo: r, sshPrivateKeySecret: {name: git, key: ssh}}}, {name: b, optional: true},
		{name: c, hdfs: {addresses: [h], path: /p, krbConfigConfigMap: {name: krb, key: conf}}}]}`).Set()
	require.Len(t, set.Credentials, 2)
	assert.Equal(t, SecretPath("git", "ssh"), set.Credentials[0].Secret.Items[0].Path)
	assert.Equal(t, ConfigMapPath("krb", "conf"), set.Credentials[1].ConfigMap.Items[0].Path)
	assert.Nil(t, set.Repository)
	assert.Len(t, set.Choose(nil).Inputs, 2)
}

func TestWhatCannotBePlacedSaysWhy(t *testing.T) {
	set, noLog := nodeOf(t, "", "archiveLogs: true", `inputs: {artifacts: [{name: a}, {name: b, s3: {key: k}}]},
		outputs: {artifacts: [{name: c}, {name: d, raw: {data: x}}, {name: e, http: {url: "http://h/{{node.name}}"}}]}`).Set()
	assert.ErrorContains(t, noLog, "no artifact repository")
	assert.Nil(t, set.Log)
	for i, a := range append(set.Inputs, set.Outputs...) {
		assert.Contains(t, a.Problem,
			[]string{"was not supplied", "no artifact repository", "no artifact repository", "cannot take an output", "has a variable"}[i])
	}
}

func TestWhoDecidesOnTheLog(t *testing.T) {
	const on, off = "archiveLogs: true", "archiveLogs: false"
	for _, c := range []struct {
		repository, workflow, template string
		archived                       bool
	}{{inS3, "", "", false}, {inS3, on, "", true}, {inS3, on, off, false}, {inS3, off, on, true}, {withLogs, off, off, true}, {withLogs,
		on, "http: {url: 'http://h/'}", false}} {
		set, _ := nodeOf(t, c.repository, c.workflow, "archiveLocation: {"+c.template+"}").Set()
		assert.Equal(t, c.archived, set.Stores(), c)
	}
}

func TestFieldsOfALaterArgoAreHonouredOrRefusedByName(t *testing.T) {
	const own = `"s3": {"endpoint": "e", "bucket": "b", "key": "k", "addressingStyle": "virtual-hosted"}`
	const template = `{"inputs": {"artifacts": [{"name": "a", "plugin": {"name": "p", "key": "k"}, "optional": true}, {"name": "b", ` +
		own + `}]},
		"outputs": {"artifacts": [{"name": "c", "plugin": {"name": "p"}}, {"name": "d", ` + own + `}, {"name": "e"}]}}`
	n := nodeOf(t, inS3, "", "")
	require.NoError(t, errors.Join(json.Unmarshal([]byte(template), n.Template), json.Unmarshal([]byte(template), &n.Stored)))
	n.Stored.Repository = []byte(`{"s3": {"endpoint": "store", "addressingStyle": "path"}}`)
	set, _ := n.Set()
	assert.Contains(t, set.Inputs[0].Problem, "has the field plugin")
	assert.Equal(t, "virtual-hosted", AddressingStyle(set.Inputs[1].Location))
	assert.Contains(t, set.Outputs[0].Problem, "has the field plugin")
	assert.Contains(t, set.Outputs[1].Problem, "has s3.addressingStyle")
	assert.Empty(t, set.Inputs[1].Problem+set.Outputs[2].Problem)
	assert.Equal(t, "path", AddressingStyle(set.Repository))

	n.Stored.Repository = []byte(`{"plugin": {"name": "p"}}`)
	set, _ = n.Set()
	assert.Contains(t, set.Outputs[2].Problem, "the workflow's artifact repository has the field plugin")
}
