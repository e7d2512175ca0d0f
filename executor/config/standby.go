package config

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"strings"
	"time"
	_ "time/tzdata" // the image has no time zones

	"github.com/robfig/cron/v3"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/strict"
	"github.com/rayshare/rayshare/sharing"
)

// Standby asks for unused clusters, for steps to claim.
type Standby struct {
	// Profile gives the clusters their cluster and queue. Default: the profile of a step that names none.
	Profile string `json:"profile,omitempty"`
	// Count is how many to hold, from 0 to 50. Entries with the same cluster add up. Default: 1.
	Count *int32 `json:"count,omitempty"`
	// Schedule is a cron expression for the minutes in which to hold them, such as "CRON_TZ=Europe/Berlin * 8-17 * * MON-FRI".
	// Without CRON_TZ it is in UTC. Default: always.
	Schedule string `json:"schedule,omitempty"`
}

// leastMinutes in an hour tell a period from the moments that cron expressions usually name.
const leastMinutes = 15

func (s Standby) schedule() (cron.Schedule, error) {
	const example = `write five fields for all the minutes in which to hold the clusters, such as "* 8-17 * * MON-FRI"`
	words := strings.Fields(cmp.Or(s.Schedule, "* * * * *"))
	// The parser panics at a time zone that stands alone.
	if len(words) < 5 {
		return nil, errors.New(example)
	}
	schedule, err := cron.ParseStandard(strings.Join(words, " "))
	fields, _ := schedule.(*cron.SpecSchedule)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w; %s", err, example)
	case fields == nil:
		return nil, errors.New(example)
	case bits.OnesCount64(fields.Minute&(fields.Minute>>1)&(1<<59-1)) < leastMinutes-1:
		return nil, errors.New("names moments, and the clusters would go a few minutes after each; " + example)
	case schedule.Next(time.Now().UTC()).IsZero():
		return nil, errors.New("names a day that never comes")
	}
	return schedule, nil
}

// StandbyAt returns the step that the clusters of entry i are for, and how many to hold now. Its error is an *InvalidError.
func (c Config) StandbyAt(i int, now time.Time) (spec.Spec, int, error) {
	step, count, errs := c.standbyAt(i, now)
	return step, count, spec.Invalid(ConfigMapKey+" in the ConfigMap "+ConfigMapName, errs...)
}

func (c Config) standbyAt(i int, now time.Time) (spec.Spec, int, field.ErrorList) {
	entry, path := c.Standby[i], field.NewPath("standby").Index(i)
	var errs spec.Errors
	count := int(ptr.Deref(entry.Count, 1))
	errs.AddIf(count < 0 || count > sharing.MaxStandbys, path.Child("count"), "must be from 0 to %d", sharing.MaxStandbys)
	if schedule, err := entry.schedule(); err != nil {
		errs.AddIf(true, path.Child("schedule"), "%v", err)
	} else if minute := now.UTC().Truncate(time.Minute); !schedule.Next(minute.Add(-time.Second)).Equal(minute) {
		count = 0
	}
	profile, mistake := c.profileFor(spec.Spec{Profile: entry.Profile})
	if mistake != nil {
		return spec.Spec{}, 0, append(field.ErrorList(errs), strict.FieldError(path.Child("profile"), "%s", mistake.Detail))
	}
	step, err := merge(c.Defaults, profile, strict.Deferred[spec.Spec]{})
	if err != nil {
		return spec.Spec{}, 0, append(field.ErrorList(errs), strict.FieldError(path.Child("profile"), "%v", err))
	}
	step.Profile = cmp.Or(entry.Profile, step.Profile)
	errs.AddIf(step.Cluster.Existing != "", path.Child("profile"),
		"runs on an existing cluster, so there is none to start; name another profile")
	// What else is wrong with the profile is for the steps to say, which may override it.
	for _, mistake := range c.complete(&step, spec.Source{LocalFiles: true, HasStore: true, AsksCRD: true}) {
		errs.AddIf(strings.HasPrefix(mistake.Field, "cluster") || strings.HasPrefix(mistake.Field, "queue."),
			path.Child("profile"), "must describe a whole cluster, but its %s %s", mistake.Field, mistake.Detail)
	}
	return step, count, field.ErrorList(errs)
}
