package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/inspect"
	"github.com/rayshare/rayshare/internal/kube"
)

const (
	statusTimeout = 30 * time.Second
	// statusPace bounds how often a watch prints, and statusTick how late it sees what time alone changes.
	statusPace = 500 * time.Millisecond
	statusTick = 5 * time.Second
)

// StatusView prints the clusters of a namespace, or with "" of all.
type StatusView struct {
	Out       io.Writer
	Format    Format
	Namespace string
	// Route is that of engine.Options, for asking Ray about leftovers.
	Route engine.Route
}

// Print prints them once.
func (v StatusView) Print(ctx context.Context, live client.Client) error {
	statuses, err := v.read(ctx, listInPages, live, live)
	if err != nil {
		return err
	}
	return v.print(statuses)
}

// Watch prints them all again after each change, until ctx ends.
func (v StatusView) Watch(ctx context.Context, connection kube.Connection) error {
	changed := make(chan struct{}, 1)
	watched, err := kube.Watch(ctx, connection, kube.Nudge(changed),
		kube.Source{Kind: &rayv1.RayCluster{}, Label: labels.SelectorFromSet(labels.Set(ourClusters))},
		kube.Source{Kind: &corev1.ConfigMap{}, Label: inspect.Records(false)})
	if err != nil {
		return err
	}
	var shown []ClusterStatus
	for ctx.Err() == nil {
		statuses, err := v.read(ctx, listFromCache, watched, connection.Client)
		if err == nil && !reflect.DeepEqual(statuses, shown) {
			if shown != nil {
				_, err = io.WriteString(v.Out, map[Format]string{"": "\n", "yaml": "---\n"}[v.Format])
			}
			shown, err = statuses, cmp.Or(err, v.print(statuses))
		}
		if err != nil && ctx.Err() == nil {
			return err
		}
		select {
		case <-ctx.Done():
		case <-time.After(statusTick):
		case <-changed:
			time.Sleep(statusPace)
		}
	}
	return nil
}

func (v StatusView) read(ctx context.Context, list lister, reader client.Reader, live client.Client) ([]ClusterStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	found, err := list(ctx, reader, v.Namespace)
	options := engine.Options{Client: live, Route: v.Route}
	statuses := found.describe(ctx, inspect.NewWaitReasons(options), time.Now())
	found.addLeftovers(ctx, options, statuses)
	return statuses, err
}

func (v StatusView) print(statuses []ClusterStatus) error {
	if v.Format != "" {
		return printData(v.Out, v.Format, statuses)
	}
	if len(statuses) == 0 {
		_, err := fmt.Fprintf(v.Out, "rayshare has no clusters in %s.\n", cmp.Or(v.Namespace, "any namespace"))
		return err
	}
	rows := [][]string{{"NAMESPACE", "NAME", "LABELS", "STATE", "SIZE", "QUEUE", "AGE", "USED BY", "DELETION"}}
	for _, c := range statuses {
		deletion := c.Reason
		if !c.Deletion.IsZero() {
			deletion = "in " + duration.HumanDuration(max(time.Until(c.Deletion), 0))
		}
		rows = append(rows, []string{
			c.Namespace, c.Name, cmp.Or(labels.Set(c.Labels).String(), "-"), string(c.State), c.Size.String(), cmp.Or(c.Queue, "-"),
			duration.HumanDuration(max(time.Since(c.Created), 0)), cmp.Or(summarize(c.Users), "-"), deletion,
		})
	}
	if v.Namespace != "" {
		for i := range rows {
			rows[i] = rows[i][1:]
		}
	}
	if err := printTable(v.Out, rows); err != nil {
		return err
	}
	var waits []string
	for _, c := range statuses {
		waits = slices.Concat(waits, describeWaits(c.Users), c.describeLeftovers())
	}
	if len(waits) == 0 {
		return nil
	}
	_, err := fmt.Fprintf(v.Out, "\n%s\n", strings.Join(waits, "\n"))
	return err
}

// describeWaits gives the reason of each run's first waiting step, so that a fan-out takes one line.
func describeWaits(users []User) []string {
	var first []User
	counts := map[string]int{}
	for _, user := range users {
		if user.Message == "" {
			continue
		}
		if counts[user.runName()]++; counts[user.runName()] == 1 {
			first = append(first, user)
		}
	}
	lines := make([]string, len(first))
	for i, user := range first {
		who := user.runName()
		if user.Step != "" {
			who += ", step " + user.Step
		}
		if count := counts[user.runName()]; count > 1 {
			who += fmt.Sprintf(" (the first of %d that wait)", count)
		}
		lines[i] = who + ": " + user.Message
	}
	return lines
}

// runName is a name that "rayshare logs" takes.
func (u User) runName() string { return strings.ToLower(u.Kind) + "/" + u.Run }

func (s Size) String() string {
	text := fmt.Sprintf("%d/%d workers", s.ReadyWorkers, s.Workers)
	for _, part := range []string{s.CPU + " CPU", s.Memory + " memory", s.GPU + " GPU"} {
		if !strings.HasPrefix(part, "0 ") {
			text += ", " + part
		}
	}
	return text
}

// summarize counts a run's steps that do the same, so that a fan-out takes one entry.
func summarize(users []User) string {
	var order []User
	counts := map[User]int{}
	for _, user := range users {
		group := User{Kind: user.Kind, Run: user.Run, Doing: user.Doing}
		if counts[group]++; counts[group] == 1 {
			order = append(order, group)
		}
	}
	entries := make([]string, len(order))
	for i, group := range order {
		doing := group.Doing
		if counts[group] > 1 {
			doing = fmt.Sprintf("%d %s", counts[group], doing)
		}
		entries[i] = fmt.Sprintf("%s (%s)", group.runName(), doing)
	}
	return strings.Join(entries, ", ")
}
