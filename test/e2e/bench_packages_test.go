//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/internal/testenv/figures"
)

// realPackages are real code of all sizes, from Ray's own environment.
var realPackages = strings.Fields(`aiohttp attr certifi charset_normalizer click filelock grpc idna jsonschema msgpack opentelemetry
	packaging psutil prometheus_client pydantic requests urllib3 virtualenv yaml`)

// changingList returns a function that gives a pinned list of that many packages, of which one is new each time.
func (s *scenario) changingList(size int) func() string {
	url, put := s.server()
	publish := func(name string, files map[string]string) string {
		file := name + "-1.0-py3-none-any.whl"
		put("/"+file, wheelOf(s, name, "1.0", files))
		put("/"+name+"/", []byte(`<html><a href="/`+file+`">`+file+"</a>"))
		return name + "==1.0"
	}
	_, version, _ := strings.Cut(s.defaultImage(), ":")
	installed := os.DirFS(s.installed("conda/ray-" + version + "/lib/python3.11/site-packages"))
	copyOf := func(library, name string) string {
		files := map[string]string{}
		require.NoError(s, fs.WalkDir(installed, library, func(file string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && path.Ext(file) != ".pyc" {
				var contents []byte
				contents, err = fs.ReadFile(installed, file)
				files[name+"/"+file] = string(contents)
			}
			return err
		}))
		return publish(name, files)
	}
	lines, lists := []string{"--index-url " + url + " --trusted-host " + nodeAddress}, 0
	for i, library := range realPackages[:size-1] {
		lines = append(lines, copyOf(library, fmt.Sprint("lib", i)))
	}
	return func() string {
		lists++
		text, err := json.Marshal(map[string]any{"pip": append(lines, copyOf("requests", fmt.Sprint("new", lists)))})
		require.NoError(s, err)
		return string(text)
	}
}

func BenchmarkChangedPackages(b *testing.B) {
	s := benchScenario(b)
	s.warm("")
	list := s.changingList(20)
	step := func(into *timings) func() {
		return settled(func() { s.timeCommand(into, s.terminal(s.pool, "entrypoint: "+benchJob+"\nruntimeEnv: "+list())) })
	}
	step(&timings{})()
	var ours, direct timings
	figures.Rounds(5, step(&ours), s.directly(&direct, s.plainCluster(), func() json.RawMessage { return []byte(list()) }))
	figures.Report(b, ours.against(&direct, "Twenty pip packages of which one is new / the Jobs API of a plain cluster", 0.5))
}
