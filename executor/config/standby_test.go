package config

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func standbyConfig(t *testing.T, entry string) Config {
	config, err := Parse([]byte(`
profiles:
  default: {cluster: {image: ray}}
  bare: {}
  standing: {cluster: {existing: theirs}}
  urgent: {cluster: {image: ray}, queue: {name: a, workloadPriorityClass: high}}
standby: [` + entry + "]"))
	require.NoError(t, err)
	return config
}

func TestStandbyScheduleNamesMinutes(t *testing.T) {
	config := standbyConfig(t, `{count: 2, schedule: " CRON_TZ=Europe/Berlin\t* 8-17 * * mon-fri"}, {schedule: "30-59 8 * * *"}`)
	for moment, want := range map[string][2]int{
		"2030-01-07T06:59:59Z": {0, 0}, "2030-01-07T07:00:00Z": {2, 0}, "2030-01-07T16:59:59Z": {2, 0}, "2030-01-07T17:00:00Z": {0, 0},
		"2030-07-01T06:00:00Z": {2, 0}, "2030-01-06T08:30:00Z": {0, 1}, "2030-01-06T17:30:00+09:00": {0, 1},
	} {
		now, err := time.Parse(time.RFC3339, moment)
		require.NoError(t, err)
		for i := range want {
			_, count, err := config.StandbyAt(i, now)
			require.NoError(t, err)
			assert.Equal(t, want[i], count, "entry %d at %s", i, moment)
		}
	}
}

func TestStandbyMistakes(t *testing.T) {
	for entry, want := range map[string]string{
		"{count: 51}":                          "standby[0].count: must be from 0 to 50",
		"{count: -1}":                          "standby[0].count: must be from 0 to 50",
		"{profile: urgnt}":                     "urgent",
		"{profile: bare}":                      "standby[0].profile: must describe a whole cluster, but its cluster.image",
		"{profile: standing}":                  "runs on an existing cluster",
		`{schedule: "0 8 * * 1-5"}`:            "standby[0].schedule: names moments",
		`{schedule: "*/2 8 * * *"}`:            "names moments",
		`{schedule: "* * 30 2 *"}`:             "never comes",
		`{schedule: "TZ=UTC"}`:                 "write five fields",
		`{schedule: "@daily"}`:                 "write five fields",
		`{schedule: "Mon-Fri 08:00-18:00"}`:    "write five fields",
		`{schedule: "* 22-6 * * *"}`:           "beyond end of range",
		`{schedule: "CRON_TZ=Mars * * * * *"}`: "Mars",
	} {
		assert.ErrorContains(t, standbyConfig(t, entry).Validate(), want, entry)
	}
	assert.NoError(t, standbyConfig(t, "{profile: urgent}").Validate())
}

func TestScheduleWithoutQuotesIsExplained(t *testing.T) {
	_, err := Parse([]byte("standby:\n- schedule: * 8-17 * * 1-5"))
	assert.ErrorContains(t, err, "line 2 has a value that begins with *; put quotes around it")
}
