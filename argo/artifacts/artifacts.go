// Package artifacts works out where Argo would keep a template's artifacts if it were a container. For a plugin it does not.
package artifacts

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/internal/artifact"
)

// logName is the artifact that Argo's UI shows as a step's log.
const logName = "main-logs"

// PodVariable matches what Argo fills in only for a pod. It may stand in a repository's keyFormat, but not in a plugin template.
var PodVariable = regexp.MustCompile(`\{\{\s*pod\.name\s*\}\}`)

// PodName stands for that in the key of a step's output.
const PodName = "$(pod.name)"

var errNoRepository = errors.New("the workflow has no artifact repository; configure one for Argo, or give the template an archiveLocation")

// Node is one node of a workflow.
type Node struct {
	Workflow *wfv1.Workflow
	ID       string
	Template *wfv1.Template
	Stored   Stored
	// Checkpoints, if set, is a name that all attempts of the step have in common, for the folder of their checkpoints.
	Checkpoints string
	// FillIn replaces Argo's variables in a key. It is given those that only a pod has.
	FillIn func(text string, more map[string]string) (string, error)
}

// archivesLog follows Argo's order: the repository if it says yes, and else the template and then the workflow.
func (n Node) archivesLog() bool {
	own := n.Template.ArchiveLocation
	switch {
	case own.HasLocation():
		return own.IsArchiveLogs()
	case n.repository().IsArchiveLogs():
		return true
	case own != nil && own.ArchiveLogs != nil:
		return *own.ArchiveLogs
	}
	return ptr.Deref(n.Workflow.GetExecSpec().ArchiveLogs, false)
}

// repository returns the location under which the node's outputs go, with variables still in its key. It may be nil.
func (n Node) repository() *wfv1.ArtifactLocation {
	if own := n.Template.ArchiveLocation; own.HasLocation() {
		return own.DeepCopy()
	}
	if ref := n.Workflow.Status.ArtifactRepositoryRef; ref != nil {
		return ref.ArtifactRepository.DeepCopy().ToArtifactLocation()
	}
	return nil
}

// Moves reports whether the node has anything to do with a store.
func (n Node) Moves() bool {
	return len(n.Template.Inputs.Artifacts)+len(n.Template.Outputs.Artifacts) > 0 || n.archivesLog() || n.Checkpoints != ""
}

// Set returns the node's artifacts, or nil. A log that has nowhere to go is left out, and noLog says why.
func (n Node) Set() (set *artifact.Set, noLog error) {
	set = &artifact.Set{ServiceAccount: cmp.Or(n.Template.ServiceAccountName, n.Workflow.GetExecSpec().ServiceAccountName)}
	for _, parameter := range n.Template.Outputs.Parameters {
		if path := ptr.Deref(parameter.ValueFrom, wfv1.ValueFrom{}).Path; path != "" && parameter.Value == nil {
			set.Values = append(set.Values, artifact.Artifact{Name: parameter.Name, Path: path})
		}
	}
	if !n.Moves() && len(set.Values) == 0 {
		return nil, nil
	}
	stored, unusable := n.Stored.repository(n.Template.ArchiveLocation.HasLocation())
	p := &placer{Node: n, location: n.repository(), noRepository: cmp.Or(unusable, errNoRepository)}
	if unusable != nil {
		p.location = nil
	}
	for i, input := range n.Template.Inputs.Artifacts {
		set.Inputs = append(set.Inputs, p.input(*input.DeepCopy(), at(n.Stored.Inputs.Artifacts, i)))
	}
	for i, output := range n.Template.Outputs.Artifacts {
		set.Outputs = append(set.Outputs, p.output(*output.DeepCopy(), fileName(output)))
		if err := checkFields[wfv1.Artifact](at(n.Stored.Outputs.Artifacts, i)); err != nil {
			set.Outputs[i].Problem = err.Error()
		}
	}
	if n.archivesLog() {
		if log := p.output(wfv1.Artifact{Name: logName, Archive: notArchived()}, "main.log"); log.Problem == "" {
			set.Log, log.Reference = &log, nil
		} else {
			noLog = errors.New(log.Problem)
		}
	}
	if n.Checkpoints != "" {
		set.Checkpoints = p.checkpoints()
	}
	if set.Credentials = p.credentials; p.usesRepository {
		set.Repository = withAddressing(encode(p.location), stored)
	}
	return set, noLog
}

func notArchived() *wfv1.ArchiveStrategy { return &wfv1.ArchiveStrategy{None: &wfv1.NoneStrategy{}} }

// BaseName is what an output is called in its archive, or in the store if it has none.
func BaseName(output wfv1.Artifact) string {
	if name := path.Base(path.Clean(output.Path)); name != "." {
		return name
	}
	return output.Name
}

func fileName(output wfv1.Artifact) string {
	switch archive := output.GetArchive(); {
	case archive.None != nil:
		return BaseName(output)
	case archive.Zip != nil:
		return output.Name + ".zip"
	}
	return output.Name + ".tgz"
}

// placer notes what the artifacts that it has placed need.
type placer struct {
	Node
	location *wfv1.ArtifactLocation
	// noRepository is why there is no location.
	noRepository   error
	usesRepository bool
	credentials    credentials
	// pod, if set, stands for the name of the node's pod.
	pod string
}

func (p *placer) input(input wfv1.Artifact, stored json.RawMessage) artifact.Artifact {
	placed := artifact.Artifact{Name: input.Name, Path: input.Path, Optional: input.Optional}
	if err := checkFields[wfv1.Artifact](stored, addressingField); err != nil {
		placed.Problem = err.Error()
		return placed
	}
	if !input.HasLocationOrKey() {
		if !input.Optional {
			placed.Problem = "was not supplied; pass it as an argument, give it a location, or make it optional"
		}
		return placed
	}
	whole, err := p.resolve(input)
	if err != nil {
		placed.Problem = err.Error()
	} else if placed.Location = withAddressing(encode(input), stored); uriOf(whole) != "" {
		placed.Reference = &artifact.Reference{URI: uriOf(whole)}
	}
	return placed
}

func (p *placer) output(output wfv1.Artifact, file string) artifact.Artifact {
	placed := artifact.Artifact{Name: output.Name, Path: output.Path, Optional: output.Optional}
	placed.Exclusive = p.isExclusive(output)
	placed.Listed = output.GetArchive().None != nil && output.Path != "" && isCollected(p.Workflow, output)
	direct := *output.DeepCopy()
	direct.Archive = notArchived()
	// "argo retry" keeps a node's ID, and a job that adds files to a folder would mix them with the last attempt's.
	whole, err := p.place(&direct, fmt.Sprintf("%s-%d", output.Name, p.Workflow.Status.StartedAt.Unix()))
	if err == nil {
		_, err = p.place(&output, file)
	}
	if err != nil {
		placed.Problem = err.Error()
		return placed
	}
	// Whether the job has written it must be known, and only these stores can be listed.
	if placed.Location = encode(output); canList(whole) {
		placed.Reference = &artifact.Reference{URI: uriOf(whole), Location: encode(direct)}
	}
	return placed
}

// checkpoints places them as an output of a pod that has the same name in every attempt.
func (p *placer) checkpoints() *artifact.Artifact {
	p.pod = "checkpoints"
	placed, folder := &artifact.Artifact{Name: artifact.CheckpointsName}, wfv1.Artifact{Name: artifact.CheckpointsName, Archive: notArchived()}
	switch whole, err := p.place(&folder, p.Checkpoints); {
	case err != nil:
		placed.Problem = err.Error()
	case !canList(whole):
		placed.Problem = "needs an artifact repository in S3, GCS, Azure or OSS, where they can be deleted"
	default:
		placed.Location, placed.Reference = encode(folder), &artifact.Reference{URI: uriOf(whole)}
	}
	return placed
}

func canList(l wfv1.ArtifactLocation) bool {
	return l.S3 != nil || l.GCS != nil || l.Azure != nil || l.OSS != nil
}

// isExclusive reports whether an output goes into a folder that is named after its node.
func (p *placer) isExclusive(output wfv1.Artifact) bool {
	own, _ := output.GetKey()
	var folder string
	if kind, err := p.location.Get(); err == nil {
		folder, _ = kind.GetKey()
	}
	return own == "" && PodVariable.MatchString(folder)
}

// place gives an output its key, and returns its whole location.
func (p *placer) place(output *wfv1.Artifact, file string) (wfv1.ArtifactLocation, error) {
	if output.Git != nil || output.Raw != nil {
		return wfv1.ArtifactLocation{}, errors.New("git and raw cannot take an output; remove the location")
	}
	key, _ := output.GetKey()
	if key == "" {
		kind, err := p.location.Get()
		if err != nil {
			return wfv1.ArtifactLocation{}, p.noRepository
		}
		folder, err := kind.GetKey()
		if err := errors.Join(err, output.SetType(kind)); err != nil {
			return wfv1.ArtifactLocation{}, err
		}
		key = path.Join(folder, file)
	}
	more := map[string]string{"pod.name": p.podName()}
	for _, parameter := range p.Template.Inputs.Parameters {
		more["inputs.parameters."+parameter.Name] = ptr.Deref(parameter.Value, "").String()
	}
	filled, err := p.FillIn(strings.ReplaceAll(key, PodName, p.podName()), more)
	if err == nil && strings.Contains(filled, "{{") {
		err = fmt.Errorf("its key %q has a variable that a Ray step does not know; use workflow.*, inputs.parameters.* and %s", filled, PodName)
	}
	if own, _ := output.GetKey(); err == nil && own != filled {
		err = output.SetKey(filled)
	}
	if err != nil {
		return wfv1.ArtifactLocation{}, err
	}
	return p.resolve(*output)
}

// resolve returns an artifact's whole location. Many have only a key.
func (p *placer) resolve(artifact wfv1.Artifact) (wfv1.ArtifactLocation, error) {
	whole := *artifact.ArtifactLocation.DeepCopy()
	if !whole.HasLocation() {
		if _, err := p.location.Get(); err != nil {
			return whole, p.noRepository
		}
		p.usesRepository = true
	}
	err := whole.Relocate(p.location)
	p.credentials.add(whole)
	return whole, err
}

// podName is what Argo would call the node's pod. It ends in the same hash as the node's ID.
func (p *placer) podName() string {
	if p.pod != "" {
		return p.pod
	}
	hash, found := strings.CutPrefix(p.ID, p.Workflow.Name+"-")
	if !found || p.Template.Name == "" || p.Workflow.Annotations["workflows.argoproj.io/pod-name-format"] == "v1" {
		return p.ID
	}
	return fmt.Sprintf("%.242s-%s", p.Workflow.Name+"-"+p.Template.Name, hash)
}

// uriOf returns a location as Ray Data and fsspec name it, or "".
func uriOf(l wfv1.ArtifactLocation) string {
	key, _ := l.GetKey()
	switch key = "/" + strings.TrimPrefix(key, "/"); {
	case l.S3 != nil:
		return "s3://" + l.S3.Bucket + key
	case l.GCS != nil:
		return "gs://" + l.GCS.Bucket + key
	case l.OSS != nil:
		return "oss://" + l.OSS.Bucket + key
	case l.Azure != nil:
		return "az://" + l.Azure.Container + key
	case l.HDFS != nil && len(l.HDFS.Addresses) > 0:
		return "hdfs://" + l.HDFS.Addresses[0] + key
	case l.HTTP != nil:
		return l.HTTP.URL
	case l.Artifactory != nil:
		return l.Artifactory.URL
	case l.Git != nil:
		return l.Git.Repo
	}
	return ""
}

func encode[T wfv1.Artifact | *wfv1.ArtifactLocation](value T) json.RawMessage {
	text, _ := json.Marshal(value) //nolint:errchkjson // it has come from JSON
	return text
}

// Decode returns stored artifacts as a node's outputs.
func Decode(stored []artifact.Artifact) (outputs wfv1.Artifacts) {
	for _, artifact := range stored {
		var output wfv1.Artifact
		if json.Unmarshal(artifact.Location, &output) == nil {
			outputs = append(outputs, output)
		}
	}
	return outputs
}
