package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/usage"
)

// UsageView is what `rayshare usage` is asked for.
type UsageView struct {
	Out    io.Writer
	Format Format
	// Namespace is empty for all.
	Namespace string
	// Runs is how many of each pool the text lists.
	Days, Runs int
}

// PoolUsage is one item of `rayshare usage -o json`. Its own figures are the sums.
type PoolUsage struct {
	Namespace string `json:"namespace"`
	usage.Entry
	Runs []usage.Entry `json:"runs"`
}

func costliestFirst(a, b usage.Entry) int {
	return cmp.Or(cmp.Compare(b.Total().GPU, a.Total().GPU), cmp.Compare(b.Total().CPU, a.Total().CPU),
		cmp.Compare(a.Pool, b.Pool), cmp.Compare(a.Run, b.Run))
}

// Print prints what it could read, also if it returns an error.
func (v UsageView) Print(ctx context.Context, reader client.Reader, now time.Time) error {
	switch {
	case v.Days < 1 || v.Days > usage.KeptDays:
		return fmt.Errorf("--days must be from 1 to %d, which is as long as usage is kept", usage.KeptDays)
	case v.Runs < 0:
		return errors.New("--runs must not be negative")
	}
	firstDay := usage.FirstDay(now, v.Days)
	pools, err := readUsage(ctx, reader, v.Namespace, firstDay)
	switch {
	case err != nil && len(pools) == 0:
		return err
	case v.Format != "":
		return cmp.Or(printData(v.Out, v.Format, pools), err)
	case len(pools) == 0:
		_, err := fmt.Fprintf(v.Out, "rayshare's controller has noted no usage in %s since %s.\n", cmp.Or(v.Namespace, "any namespace"), firstDay)
		return err
	}
	return cmp.Or(v.printText(pools, firstDay), err)
}

func readUsage(ctx context.Context, reader client.Reader, namespace, firstDay string) ([]PoolUsage, error) {
	type poolKey struct{ namespace, pool string }
	runs := map[poolKey]map[types.UID]*usage.Entry{}
	err := usage.Read(ctx, reader, namespace, firstDay, func(namespace string, entry usage.Entry) {
		pool, run := poolKey{namespace, entry.Pool}, cmp.Or(entry.UID, types.UID(entry.Run))
		if runs[pool] == nil {
			runs[pool] = map[types.UID]*usage.Entry{}
		}
		if sum := runs[pool][run]; sum != nil {
			sum.Add(entry)
		} else {
			runs[pool][run] = &entry
		}
	})
	pools := []PoolUsage{}
	for key, entries := range runs {
		pool := PoolUsage{Namespace: key.namespace, Entry: usage.Entry{Pool: key.pool}, Runs: []usage.Entry{}}
		for _, entry := range entries {
			if pool.Add(*entry); entry.Run != "" {
				pool.Runs = append(pool.Runs, *entry)
			}
		}
		slices.SortFunc(pool.Runs, costliestFirst)
		pools = append(pools, pool)
	}
	slices.SortFunc(pools, func(a, b PoolUsage) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), costliestFirst(a.Entry, b.Entry))
	})
	return pools, err
}

func (v UsageView) printText(pools []PoolUsage, firstDay string) error {
	rows := [][]string{{"NAMESPACE", "POOL", "RUN", "STEPS", "COLD STARTS SAVED", "GPU BUSY", "GPU IDLE", "CPU BUSY", "CPU IDLE",
		"GIB BUSY", "GIB IDLE", "GPU STARTING", "CPU STARTING", "GIB STARTING"}}
	for _, pool := range pools {
		add := func(run string, e usage.Entry) {
			row := []string{pool.Namespace, pool.Pool, run, strconv.Itoa(e.Steps), strconv.Itoa(e.ColdStartsSaved)}
			for _, seconds := range []float64{
				e.Busy.GPU, e.Idle.GPU, e.Busy.CPU, e.Idle.CPU, e.Busy.Memory, e.Idle.Memory, e.Starting.GPU, e.Starting.CPU, e.Starting.Memory,
			} {
				row = append(row, hours(seconds))
			}
			rows = append(rows, row)
		}
		add("(all)", pool.Entry)
		var rest usage.Entry
		for i, run := range pool.Runs {
			if i < v.Runs {
				add(run.Run, run)
			} else {
				rest.Add(run)
			}
		}
		if more := len(pool.Runs) - v.Runs; more > 0 && v.Runs > 0 {
			add(fmt.Sprintf("(%d more)", more), rest)
		}
	}
	if v.Namespace != "" {
		for i := range rows {
			rows[i] = rows[i][1:]
		}
	}
	if _, err := fmt.Fprintf(v.Out, "Resource-hours since %s, UTC:\n\n", firstDay); err != nil {
		return err
	}
	return printTable(v.Out, rows)
}

func hours(seconds float64) string {
	switch h := seconds / time.Hour.Seconds(); {
	case h == 0:
		return "0"
	case h < 0.01:
		return "<0.01"
	default:
		return strconv.FormatFloat(h, 'f', 2, 64)
	}
}
