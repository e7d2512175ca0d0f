package executor

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/record"
)

func TestEmptyOutputsFileMeansNoOutputs(t *testing.T) {
	for _, text := range []string{"", "\n"} {
		t.Run(text, func(t *testing.T) {
			w := newWorld(t)
			step := w.running("a", anyJob)
			w.ray.WriteFile(record.OutputsFile(jobID(step)), text)
			w.ray.Exit(jobID(step), 0)
			assert.Equal(t, "{}", w.expect(step, engine.Succeeded, "").Outputs.JSON())
		})
	}
}

func TestFaultOfTheLogAPIDoesNotPassForAnEmptyOutputsFile(t *testing.T) {
	// Ray's answer to an empty file, which it also gives now and then for a missing one.
	failReads := func(w *world, suffix string, times int) {
		w.ray.Intercept(func(response http.ResponseWriter, request *http.Request, next http.Handler) {
			if name := request.URL.Query().Get("filename"); name == "" || !strings.HasSuffix(name, suffix) || times == 0 {
				next.ServeHTTP(response, request)
				return
			}
			if times > 0 {
				times--
			}
			http.Error(response, "500 Internal Server Error\n\nServer got itself in trouble", http.StatusInternalServerError)
		})
	}
	finished := func(w *world, outputs string) engine.Step {
		step := w.running("a", anyJob)
		if outputs != "" {
			w.ray.WriteFile(record.OutputsFile(jobID(step)), outputs)
		}
		w.ray.Exit(jobID(step), 0)
		return step
	}
	t.Run("a missing file is not asked for", func(t *testing.T) {
		w := newWorld(t)
		step := finished(w, "")
		failReads(w, "", -1)
		w.expect(step, engine.Succeeded, "")
	})
	t.Run("it passes", func(t *testing.T) {
		w := newWorld(t)
		step := finished(w, `{"a": 1}`)
		failReads(w, ".json", 2)
		assert.JSONEq(t, `{"a": 1}`, w.expect(step, engine.Succeeded, "").Outputs.JSON())
	})
	t.Run("it hits every file", func(t *testing.T) {
		w := newWorld(t)
		step := finished(w, `{"a": 1}`)
		failReads(w, "", -1)
		w.expect(step, engine.Running, "fetching the job's outputs")
	})
}
