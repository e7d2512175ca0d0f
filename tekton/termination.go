package tekton

import (
	"bytes"
	"compress/flate"
	"encoding/base64"
	"encoding/json"
	"maps"
	"slices"

	"github.com/tektoncd/pipeline/pkg/result"
	corev1 "k8s.io/api/core/v1"
)

// A step's results travel in its container's termination message. Tekton fails a step whose message is
// longer than maxMessage. The kubelet then cuts each message to an equal share of maxPodMessages, and
// Tekton drops a message that was cut without failing anything.
const (
	maxMessage     = 4 << 10
	maxPodMessages = 12 << 10
)

func containerCount(pod *corev1.Pod) int {
	return len(pod.Spec.InitContainers) + len(pod.Spec.Containers) + len(pod.Spec.EphemeralContainers)
}

// messageRoom returns the length of the longest termination message that reaches Tekton whole.
func messageRoom(pod *corev1.Pod) int { return min(maxMessage, maxPodMessages/containerCount(pod)) }

// tektonsEntries are the longest that Tekton adds to a step's message.
var tektonsEntries = []result.RunResult{
	{Key: "StartedAt", Value: "2026-12-31T23:59:48.765+01:00", ResultType: result.InternalTektonResultType},
	{Key: "ExitCode", Value: "255", ResultType: result.InternalTektonResultType},
}

func entries(kind result.ResultType, values map[string]string) []result.RunResult {
	var list []result.RunResult
	for _, key := range slices.Sorted(maps.Keys(values)) {
		list = append(list, result.RunResult{Key: key, Value: values[key], ResultType: kind})
	}
	return list
}

// messageSize returns the length of a termination message with these entries.
func messageSize(list []result.RunResult, compress bool) int {
	plain, _ := json.Marshal(list) //nolint:errchkjson // text always encodes
	if !compress {
		return len(plain)
	}
	// The margin is for Tekton's prefix, and for its own order of the entries.
	const margin = 64
	var packed bytes.Buffer
	// Neither the level nor a buffer can fail.
	writer, _ := flate.NewWriter(&packed, flate.BestCompression)
	_, _ = writer.Write(plain)
	_ = writer.Close()
	return min(len(plain), base64.RawStdEncoding.EncodedLen(packed.Len())+margin)
}
