// Package usage keeps account of what pools and runs have used. It stores one ConfigMap for each day, which outlasts the runs and
// their records.
package usage

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/kube"
)

const (
	// DayLabel has a ConfigMap's date, in UTC.
	DayLabel = "rayshare.dev/usage"
	// KeptDays includes today.
	KeptDays = 31
	// Other stands for the runs, or the pools, that a day has had no room for.
	Other = "(other)"

	version = 1
	dataKey = "usage.json"
	// maxEntries and maxPools keep a day below the 1 MiB of a ConfigMap.
	maxEntries, maxPools = 1000, 100
	maxNameLength        = 200
)

// Amounts are CPUs, GiB of memory and GPUs, each times seconds.
type Amounts struct {
	CPU    float64 `json:"cpuSeconds"`
	Memory float64 `json:"memoryGiBSeconds"`
	GPU    float64 `json:"gpuSeconds"`
}

func (a Amounts) plus(b Amounts) Amounts {
	return Amounts{a.CPU + b.CPU, a.Memory + b.Memory, a.GPU + b.GPU}
}

// Entry is what one run has used in one pool, or a sum of such.
type Entry struct {
	Pool string `json:"pool"`
	// Run is a kind and a name. It is empty for what no run has asked for.
	Run string    `json:"run,omitempty"`
	UID types.UID `json:"uid,omitempty"`
	// Busy counts while steps hold the cluster, and is split evenly between them. Idle goes to the run that the cluster stays for.
	Busy Amounts `json:"busy"`
	Idle Amounts `json:"idle"`
	// Starting takes the place of either while the head waits for its workers.
	Starting Amounts `json:"starting"`
	Steps    int     `json:"steps"`
	// ColdStartsSaved counts the steps that found their cluster started.
	ColdStartsSaved int `json:"coldStartsSaved"`
}

// Total returns all that it has used.
func (e *Entry) Total() Amounts { return e.Busy.plus(e.Idle).plus(e.Starting) }

// Add adds other's figures.
func (e *Entry) Add(other Entry) {
	// A lock names its holder, which may be one task of the run. A step that has ended names the run.
	if other.Steps > 0 && other.UID == e.UID && e.UID != "" {
		e.Run = other.Run
	}
	e.Busy, e.Idle, e.Starting = e.Busy.plus(other.Busy), e.Idle.plus(other.Idle), e.Starting.plus(other.Starting)
	e.Steps, e.ColdStartsSaved = e.Steps+other.Steps, e.ColdStartsSaved+other.ColdStartsSaved
}

// day is the stored format.
type day struct {
	Version int `json:"version"`
	// Batch is the last that was added, so that a write whose reply is lost can be repeated.
	Batch   string  `json:"batch"`
	Entries []Entry `json:"entries"`
}

func (d *day) add(entry Entry) {
	entry.Pool, entry.Run = fmt.Sprintf("%.*s", maxNameLength, entry.Pool), fmt.Sprintf("%.*s", maxNameLength, entry.Run)
	for _, room := range []struct {
		pool, run string
		uid       types.UID
		limit     int
	}{{entry.Pool, entry.Run, entry.UID, maxEntries}, {entry.Pool, Other, "", maxEntries + maxPools}, {Other, Other, "",
		maxEntries + maxPools + 1}} {
		i := slices.IndexFunc(d.Entries, func(e Entry) bool {
			return e.Pool == room.pool && e.UID == room.uid && (e.UID != "" || e.Run == room.run)
		})
		if i < 0 && len(d.Entries) < room.limit {
			i, d.Entries = len(d.Entries), append(d.Entries, Entry{Pool: room.pool, Run: room.run, UID: room.uid})
		}
		if i >= 0 {
			d.Entries[i].Add(entry)
			return
		}
	}
}

func decode(configMap *corev1.ConfigMap) (day, error) {
	var d day
	if err := json.Unmarshal([]byte(configMap.Data[dataKey]), &d); err != nil || d.Version != version {
		return day{}, fmt.Errorf("ConfigMap %s/%s has no usage of format version %d; upgrade rayshare, or delete it", configMap.Namespace,
			configMap.Name, version)
	}
	return d, nil
}

// dateOf gives dates that sort as text.
func dateOf(t time.Time) string { return t.UTC().Format(time.DateOnly) }

// FirstDay returns the earliest of that many days which end with now's.
func FirstDay(now time.Time, days int) string { return dateOf(now.UTC().AddDate(0, 0, 1-days)) }

// Read calls visit for each stored entry from firstDay on, in a namespace or with "" in all. Earlier days come first.
func Read(ctx context.Context, reader client.Reader, namespace, firstDay string, visit func(namespace string, entry Entry)) error {
	var unreadable error
	err := kube.Each(ctx, reader, &corev1.ConfigMapList{}, func(configMap *corev1.ConfigMap) error {
		if configMap.Labels[DayLabel] < firstDay {
			return nil
		}
		d, err := decode(configMap)
		for _, entry := range d.Entries {
			visit(configMap.Namespace, entry)
		}
		unreadable = cmp.Or(unreadable, err)
		return nil
	}, client.InNamespace(namespace), client.HasLabels{DayLabel})
	return cmp.Or(err, unreadable)
}
