package convert

import (
	"regexp"
	"slices"
	"strings"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/kueue/pkg/controller/constants"

	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/executor/validate"
	"github.com/rayshare/rayshare/internal/strict"
	"github.com/rayshare/rayshare/internal/strict/yamlnode"
)

// dropped says what to do about the RayJob's fields that a step has no place for.
var dropped = map[string]string{
	"backoffLimit":     "use the engine's retries",
	"jobId":            "rayshare names each job, and gives the name as the output ray-job-id",
	"metadata":         "rayshare sets the job's metadata",
	"suspend":          "Kueue admits the cluster by itself if the step has a queue",
	"deletionStrategy": "see sharing.idleTimeout and sharing.keep",
}

// moved are the RayJob's fields whose values stay as they are.
var moved = map[string][]string{
	"entrypoint":          {"entrypoint"},
	"entrypointNumCpus":   {"driver", "cpus"},
	"entrypointNumGpus":   {"driver", "gpus"},
	"entrypointResources": {"driver", "customResources"},
}

var rayJobFields = strict.FieldNames[rayv1.RayJobSpec]()

// step returns the step for a RayJob, whose nodes it uses up.
func (c converter) step(rayJob *yaml.Node, inWorkflow bool) *yaml.Node {
	step, given := &yaml.Node{Kind: yaml.MappingNode}, yamlnode.Get(rayJob, "spec")
	c.mendClusterKey(given)
	c.dropWhatSelectorExcludes(rayJob)
	// In this mode KubeRay's operator submits the job, and no shell sees it on the way.
	throughShell := yamlnode.Text(given, "submissionMode") != "HTTPMode"
	for key, value := range yamlnode.Entries(given) {
		path, size := "spec."+key, len(step.Content)
		if value.Tag == "!!null" {
			continue
		}
		if value.Kind != yaml.MappingNode && (key == "submitterPodTemplate" || key == "clusterSelector") {
			c.warn(path, "is dropped, since it is no object")
			continue
		}
		if key == "runtimeEnvYAML" || key == "runtimeEnv" {
			c.runtimeEnv(step, value, path, inWorkflow, throughShell)
		} else {
			c.field(step, key, value)
		}
		if len(step.Content) > size {
			moveComments(yamlnode.Key(given, key), step.Content[size])
		}
	}
	if yamlnode.Get(step, "cluster") == nil {
		c.warn("spec", "has neither rayClusterSpec nor clusterSelector, so the step names no cluster and gets the default profile's")
	}
	if yamlnode.Get(step, "cluster", "spec") != nil && yamlnode.Text(rayJob, "spec", "shutdownAfterJobFinishes") != "true" {
		c.warn("spec.shutdownAfterJobFinishes", "is not true, but rayshare will delete the cluster; to have it stay, set sharing.keep to always")
	}
	if throughShell && submitterActsOn(yamlnode.Text(step, "entrypoint")) {
		c.warn("spec.entrypoint",
			"has variables or shell syntax that KubeRay's submitter pod expanded or ran itself; now all of it runs on the cluster")
	}
	c.metadata(step, yamlnode.Get(rayJob, "metadata"))
	return step
}

// field gives the step what one field of a RayJob's spec says.
func (c converter) field(step *yaml.Node, key string, value *yaml.Node) {
	switch path := "spec." + key; key {
	case "rayClusterSpec":
		c.cluster(step, value)
	case "clusterSelector":
		if name := yamlnode.Get(value, "ray.io/cluster"); name != nil {
			yamlnode.Set(step, name, "cluster", "existing")
		} else {
			c.warn(path, "is dropped, since it lacks ray.io/cluster; name the cluster in cluster.existing")
		}
	case "submitterPodTemplate":
		c.submitter(step, value)
	case "submissionMode":
		if value.Value == "HTTPMode" || value.Value == "SidecarMode" {
			yamlnode.Set(step, yamlnode.String(string(spec.SubmitInline)), "submitter", "mode")
		} else if value.Value != "K8sJobMode" {
			c.warn(path, "is dropped; a step always submits its job")
		}
	case "activeDeadlineSeconds":
		yamlnode.Set(step, yamlnode.String(value.Value+"s"), "jobTimeout")
		c.warn(path, "became jobTimeout, which does not count the cluster's start; startTimeout limits that")
	case "shutdownAfterJobFinishes":
	case "ttlSecondsAfterFinished":
		if value.Value != "0" {
			yamlnode.Set(step, yamlnode.String(string(spec.KeepAlways)), "sharing", "keep")
			yamlnode.Set(step, yamlnode.String(value.Value+"s"), "sharing", "keepFor")
		}
	default:
		if target, found := moved[key]; found {
			yamlnode.Set(step, value, target...)
		} else if slices.Contains(rayJobFields, key) {
			c.warn(path, "%s", strings.TrimSuffix("is dropped; "+dropped[key], "; "))
		} else {
			c.warn(path, "is dropped, since a RayJob has no such field; %s", strict.Suggest(key, rayJobFields))
		}
	}
}

// mendClusterKey renames a key that can only mean rayClusterSpec, without which the step would run on some other cluster.
func (c converter) mendClusterKey(given *yaml.Node) {
	for key, value := range yamlnode.Entries(given) {
		if strings.Contains(strings.ToLower(key), "clu") && yamlnode.Get(value, "headGroupSpec") != nil &&
			yamlnode.Get(given, "rayClusterSpec") == nil {
			c.warn("spec."+key, "is taken for rayClusterSpec")
			yamlnode.Key(given, key).Value = "rayClusterSpec"
		}
	}
}

// dropWhatSelectorExcludes removes what does not apply to somebody else's cluster, which KubeRay prefers too.
func (c converter) dropWhatSelectorExcludes(rayJob *yaml.Node) {
	given := yamlnode.Get(rayJob, "spec")
	if yamlnode.Get(given, "clusterSelector", "ray.io/cluster") == nil {
		return
	}
	const reason = "is dropped, since clusterSelector names a cluster that rayshare neither starts nor deletes"
	for _, key := range []string{"rayClusterSpec", "ttlSecondsAfterFinished"} {
		if value := yamlnode.Take(given, key); value != nil && value.Value != "0" && value.Tag != "!!null" {
			c.warn("spec."+key, reason)
		}
	}
	for _, key := range []string{constants.QueueLabel, constants.WorkloadPriorityClassLabel} {
		if yamlnode.Take(yamlnode.Get(rayJob, "metadata", "labels"), key) != nil {
			c.warn("metadata.labels["+key+"]", reason)
		}
	}
}

func (c converter) metadata(step, metadata *yaml.Node) {
	for key, value := range yamlnode.Entries(yamlnode.Get(metadata, "labels")) {
		switch key {
		case constants.QueueLabel:
			yamlnode.Set(step, value, "queue", "name")
		case constants.WorkloadPriorityClassLabel:
			yamlnode.Set(step, value, "queue", "workloadPriorityClass")
		default:
			c.clusterMetadata(step, "labels", key, value)
		}
	}
	for key, value := range yamlnode.Entries(yamlnode.Get(metadata, "annotations")) {
		c.clusterMetadata(step, "annotations", key, value)
	}
	if namespace := yamlnode.Text(metadata, "namespace"); namespace != "" && !strings.Contains(namespace, "workflow.namespace") {
		c.warn("metadata.namespace", "is dropped; a step always runs in its run's namespace")
	}
}

// tracking matches the labels and annotations by which Argo CD, Helm and Flux know what they have deployed.
var tracking = regexp.MustCompile(`^(?:argocd\.argoproj\.io|(?:meta\.)?helm\.sh|\w+\.toolkit\.fluxcd\.io)/|^app\.kubernetes\.io/instance$`)

// clusterMetadata moves a label or an annotation to the cluster, as KubeRay copies a RayJob's to the one that it starts.
func (c converter) clusterMetadata(step *yaml.Node, kind, key string, value *yaml.Node) {
	switch path := "metadata." + kind + "[" + key + "]"; {
	case validate.Reserved(key) != "":
		c.warn(path, "is dropped, since rayshare sets it; %s", validate.Reserved(key))
	case tracking.MatchString(key):
		c.warn(path, "is dropped, or the tool that has deployed the RayJob would take rayshare's clusters for its own")
	case key == corev1.LastAppliedConfigAnnotation, yamlnode.Get(step, "cluster", "spec") == nil:
		c.warn(path, "is dropped")
	default:
		yamlnode.Set(step, value, "cluster", "metadata", kind, key)
	}
}

// runtimeEnv stays text in a workflow, where Argo would otherwise respell its values.
func (c converter) runtimeEnv(step, value *yaml.Node, path string, inWorkflow, throughShell bool) {
	parsed := value
	if value.Kind == yaml.ScalarNode {
		if inner, err := c.parseWithParameters(value.Value); err == nil {
			parsed = inner
		}
	}
	if found := expansionsIn(parsed); throughShell && len(found) > 0 {
		c.warn(path, "%s came from the submitter pod, whose shell is gone; Ray expands variables in env_vars from its own pods, "+
			"so set them in cluster.spec",
			strings.Join(found, ", "))
	}
	if !inWorkflow {
		value = parsed
		for _, location := range append(yamlnode.Items(yamlnode.Get(value, "py_modules")), yamlnode.Get(value, "working_dir"),
			yamlnode.Get(value, "pip")) {
			if text := yamlnode.Text(location); text != "" && !strings.Contains(text, "://") {
				c.warn(path, "%s was a path in the submitter pod, and is now one where rayshare runs", text)
			}
		}
	}
	yamlnode.Set(step, value, "runtimeEnv")
}

func (c converter) cluster(step, given *yaml.Node) {
	if auth := yamlnode.Take(given, "authOptions"); yamlnode.Text(auth, "mode") == "token" {
		c.warn("spec.rayClusterSpec.authOptions", "is dropped; the cluster uses the token in rayshare's Secret")
	} else if auth != nil {
		yamlnode.Set(step, yamlnode.String(string(spec.AuthNone)), "cluster", "auth")
	}
	if yamlnode.Take(yamlnode.Get(given, "headGroupSpec", "headService", "metadata"), "name") != nil {
		c.warn("spec.rayClusterSpec.headGroupSpec.headService.metadata.name", "is dropped; use the output ray-dashboard-url")
	}
	yamlnode.Set(step, given, "cluster", "spec")
}

func (c converter) submitter(step, template *yaml.Node) {
	pod := yamlnode.Get(template, "spec")
	yamlnode.Take(pod, "restartPolicy")
	if containers := yamlnode.Items(yamlnode.Get(pod, "containers")); len(containers) > 0 {
		if resources := yamlnode.Take(containers[0], "resources"); resources != nil {
			yamlnode.Set(step, resources, "submitter", "resources")
		}
		yamlnode.Take(containers[0], "name")
		for _, key := range []string{"image", "imagePullPolicy", "command", "args", "workingDir"} {
			if yamlnode.Take(containers[0], key) != nil {
				c.warn("spec.submitterPodTemplate.spec.containers[0]."+key, "is dropped; the pod runs rayshare's submitter")
			}
		}
		for _, key := range []string{"env", "envFrom"} {
			if yamlnode.Get(containers[0], key) != nil {
				c.warn("spec.submitterPodTemplate.spec.containers[0]."+key,
					"no longer reaches the entrypoint or the runtime environment; set it in cluster.spec")
			}
		}
		if len(containers) == 1 && len(containers[0].Content) == 0 {
			yamlnode.Take(pod, "containers")
		}
	}
	if pod != nil && len(pod.Content) == 0 {
		yamlnode.Take(template, "spec")
	}
	if len(template.Content) > 0 {
		yamlnode.Set(step, template, "submitter", "podTemplate")
	}
}
