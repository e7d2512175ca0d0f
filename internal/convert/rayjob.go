package convert

import (
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	"sigs.k8s.io/kueue/pkg/controller/constants"

	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/internal/manifest"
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

var shellSyntax = regexp.MustCompile("[;&|<>$`\n]")

// step returns the step for a RayJob, whose nodes it uses up.
func (c converter) step(rayJob *yaml.Node, inWorkflow bool) *yaml.Node {
	step := &yaml.Node{Kind: yaml.MappingNode}
	for key, value := range manifest.Entries(manifest.Get(rayJob, "spec")) {
		path := "spec." + key
		if value.Tag == "!!null" {
			continue
		}
		if value.Kind != yaml.MappingNode && (key == "submitterPodTemplate" || key == "clusterSelector") {
			c.warn(path, "is dropped, since it is no object")
			continue
		}
		switch key {
		case "runtimeEnvYAML", "runtimeEnv":
			c.runtimeEnv(step, value, path, inWorkflow)
		case "rayClusterSpec":
			c.cluster(step, value)
		case "clusterSelector":
			if name := manifest.Get(value, "ray.io/cluster"); name != nil {
				manifest.Set(step, name, "cluster", "existing")
			} else {
				c.warn(path, "is dropped, since it lacks ray.io/cluster; name the cluster in cluster.existing")
			}
		case "submitterPodTemplate":
			c.submitter(step, value)
		case "submissionMode":
			if value.Value == "HTTPMode" || value.Value == "SidecarMode" {
				manifest.Set(step, manifest.String(string(executor.SubmitInline)), "submitter", "mode")
			} else if value.Value != "K8sJobMode" {
				c.warn(path, "is dropped; a step always submits its job")
			}
		case "activeDeadlineSeconds":
			manifest.Set(step, manifest.String(value.Value+"s"), "jobTimeout")
			c.warn(path, "became jobTimeout, which does not count the cluster's start; startTimeout limits that")
		case "shutdownAfterJobFinishes":
		case "ttlSecondsAfterFinished":
			if value.Value != "0" {
				manifest.Set(step, manifest.String(string(executor.KeepAlways)), "sharing", "keep")
				manifest.Set(step, manifest.String(value.Value+"s"), "sharing", "keepFor")
			}
		default:
			if target, found := moved[key]; found {
				manifest.Set(step, value, target...)
			} else {
				c.warn(path, "%s", strings.TrimSuffix("is dropped; "+dropped[key], "; "))
			}
		}
	}
	if manifest.Get(step, "cluster", "spec") != nil && manifest.Text(rayJob, "spec", "shutdownAfterJobFinishes") != "true" {
		c.warn("spec.shutdownAfterJobFinishes", "is not true, but rayshare will delete the cluster; to have it stay, set sharing.keep to always")
	}
	if shellSyntax.MatchString(strings.TrimSpace(manifest.Text(step, "entrypoint"))) {
		c.warn("spec.entrypoint", "KubeRay's submitter pod expands or runs any shell syntax outside quotes itself; now all of it runs on the cluster")
	}
	c.metadata(step, manifest.Get(rayJob, "metadata"))
	return step
}

func (c converter) metadata(step, metadata *yaml.Node) {
	for key, value := range manifest.Entries(manifest.Get(metadata, "labels")) {
		switch key {
		case constants.QueueLabel:
			manifest.Set(step, value, "queue", "name")
		case constants.WorkloadPriorityClassLabel:
			manifest.Set(step, value, "queue", "workloadPriorityClass")
		default:
			c.warn("metadata.labels["+key+"]", "is dropped; put it on the run, or on the pods in cluster.spec")
		}
	}
	for key := range manifest.Entries(manifest.Get(metadata, "annotations")) {
		c.warn("metadata.annotations["+key+"]", "is dropped")
	}
	if namespace := manifest.Text(metadata, "namespace"); namespace != "" && !strings.Contains(namespace, "workflow.namespace") {
		c.warn("metadata.namespace", "is dropped; a step always runs in its run's namespace")
	}
}

// runtimeEnv stays text in a workflow, where Argo would otherwise respell its values.
func (c converter) runtimeEnv(step, value *yaml.Node, path string, inWorkflow bool) {
	if documents, _ := manifest.Parse([]byte(value.Value), manifest.BudgetFor(nil)); len(documents) == 1 && !inWorkflow {
		value = documents[0]
		for _, location := range append(manifest.Items(manifest.Get(value, "py_modules")), manifest.Get(value, "working_dir"), manifest.Get(value, "pip")) {
			if text := manifest.Text(location); text != "" && !strings.Contains(text, "://") {
				c.warn(path, "%s was a path in the submitter pod, and is now one where rayshare runs", text)
			}
		}
	}
	manifest.Set(step, value, "runtimeEnv")
}

func (c converter) cluster(step, spec *yaml.Node) {
	if auth := manifest.Take(spec, "authOptions"); manifest.Text(auth, "mode") == "token" {
		c.warn("spec.rayClusterSpec.authOptions", "is dropped; the cluster uses the token in rayshare's Secret")
	} else if auth != nil {
		manifest.Set(step, manifest.String(string(executor.AuthNone)), "cluster", "auth")
	}
	if manifest.Take(manifest.Get(spec, "headGroupSpec", "headService", "metadata"), "name") != nil {
		c.warn("spec.rayClusterSpec.headGroupSpec.headService.metadata.name", "is dropped; use the output ray-dashboard-url")
	}
	manifest.Set(step, spec, "cluster", "spec")
	_, _, err := executor.Config{}.Check(executor.Draft{Node: step, Parameter: manifest.ArgoParameter})
	if err != nil && strings.Contains(err.Error(), "cluster.spec.rayVersion: is needed") {
		manifest.Set(step, manifest.String(string(executor.AuthNone)), "cluster", "auth")
		c.warn("spec.rayClusterSpec.rayVersion", "is not given, so cluster.auth is none as before; give it, and remove auth, to have a token")
	}
}

func (c converter) submitter(step, template *yaml.Node) {
	pod := manifest.Get(template, "spec")
	manifest.Take(pod, "restartPolicy")
	if containers := manifest.Items(manifest.Get(pod, "containers")); len(containers) > 0 {
		if resources := manifest.Take(containers[0], "resources"); resources != nil {
			manifest.Set(step, resources, "submitter", "resources")
		}
		manifest.Take(containers[0], "name")
		for _, key := range []string{"image", "command", "args"} {
			if manifest.Take(containers[0], key) != nil {
				c.warn("spec.submitterPodTemplate.spec.containers[0]."+key, "is dropped; the pod runs rayshare's submitter")
			}
		}
		if len(containers) == 1 && len(containers[0].Content) == 0 {
			manifest.Take(pod, "containers")
		}
	}
	if pod != nil && len(pod.Content) == 0 {
		manifest.Take(template, "spec")
	}
	if len(template.Content) > 0 {
		manifest.Set(step, template, "submitter", "podTemplate")
	}
}
