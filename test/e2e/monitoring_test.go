//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	promapi "github.com/prometheus/client_golang/api"
	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const prometheusAddress = "127.0.0.1:9090"

// prometheus starts one that scrapes the lab's controller as the ServiceMonitor would, with the chart's alerts.
func (s *scenario) prometheus() promv1.API {
	s.needLab()
	folder := s.TempDir()
	alerts, err := filepath.Abs(chartInTheCheckout + "/files/alerts.yaml")
	require.NoError(s, err)
	config := fmt.Appendf(nil, `{global: {scrape_interval: 1s, evaluation_interval: 1s}, rule_files: [%q], scrape_configs: [
  {job_name: rayshare, honor_labels: true, static_configs: [{targets: ["%s:8080"], labels: {namespace: rayshare-system}}]}]}`, alerts, s.pods(ourController)[0].Status.PodIP)
	require.NoError(s, os.WriteFile(filepath.Join(folder, "config.yaml"), config, 0o600))
	s.background("prometheus", "--config.file", filepath.Join(folder, "config.yaml"), "--storage.tsdb.path", folder,
		"--web.listen-address", prometheusAddress)
	client, err := promapi.NewClient(promapi.Config{Address: "http://" + prometheusAddress})
	require.NoError(s, err)
	return promv1.NewAPI(client)
}

func TestSoakDashboardAndAlertsOnARealPrometheus(t *testing.T) {
	s := alone(t)
	prometheus := s.prometheus()
	awaitSeries := func(query string) {
		t.Helper()
		s.eventually(query+" has a value", func(c *assert.CollectT) {
			result, _, err := prometheus.Query(t.Context(), query, time.Time{})
			require.NoError(c, err)
			assert.NotEmpty(c, result.(model.Vector))
		})
	}
	awaitSeries(`rayshare_clusters{namespace="demo"}`)
	r := s.succeeds(argoInline(s, s.pool, "entrypoint: echo", headOnly))
	s.fails(tektonAction(s, s.pool, "entrypoint: exit 3", headOnly))
	for _, series := range []string{
		`rayshare_steps_total{engine="argo", verdict="Succeeded"}`, `rayshare_steps_total{engine="tekton", verdict="Failed"}`,
		`rayshare_step_starts_total{start="cold"}`, `rayshare_step_starts_total{start="reused"}`,
		`rayshare_step_wait_seconds_sum{reason="cluster"}`,
		`rayshare_idle_resource_seconds_total{resource="cpu", state="idle"}`, `rayshare_sweeps_total{result="ok"}`,
		`rayshare_resource_seconds_total{pool="` + s.pool + `", profile="default", resource="cpu", use="idle"}`,
	} {
		awaitSeries("increase(" + series + "[1h]) > 0")
	}
	assert.Contains(t, s.run("kubectl", "get", "pods", "--selector", "rayshare.dev/pool="+s.pool), r.Cluster.Name+"-head")

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	text, err := os.ReadFile(chartInTheCheckout + "/files/dashboard.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &dashboard))
	require.NotEmpty(t, dashboard.Panels)
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			awaitSeries("(" + strings.NewReplacer("$namespace", "demo", "$__rate_interval", "1m").Replace(target.Expr) + ") >= 0")
		}
	}

	rules, err := prometheus.Rules(t.Context())
	require.NoError(t, err)
	for _, rule := range rules.Groups[0].Rules {
		alert := rule.(promv1.AlertingRule)
		assert.EqualValues(t, promv1.RuleHealthGood, alert.Health, alert.Name)
		assert.Empty(t, alert.Alerts, alert.Name)
		// Only its thresholds keep it quiet.
		if lowered := regexp.MustCompile(`> [\d.]+`).ReplaceAllString(alert.Query, ">= 0"); lowered != alert.Query {
			awaitSeries(lowered)
		}
	}
	s.run("kubectl", "annotate", "raycluster", r.Cluster.Name, "lock.rayshare.dev/other=garbage")
	awaitSeries(`ALERTS{alertname="RayshareNeedsAttention", namespace="demo"}`)
	s.run("rayshare", "release", "--force", r.Cluster.Name)
	s.switchOff(ourController.namespace, "rayshare-controller")
	awaitSeries(`ALERTS{alertname="RayshareHasNoLeader"}`)
}
