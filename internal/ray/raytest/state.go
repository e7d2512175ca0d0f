package raytest

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/rayshare/rayshare/internal/ray"
)

// WriteFile puts a file into the log folder.
func (r *Ray) WriteFile(name, text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.files[name] = text
}

// Streams returns how many log streams were opened. Each costs a real head one of its request slots for good.
func (r *Ray) Streams() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.streams
}

func (r *Ray) listFiles(w http.ResponseWriter, request *http.Request) {
	groups := map[string][]string{}
	name := request.URL.Query().Get("glob")
	if _, found := r.files[name]; found {
		groups["internal"] = []string{name}
	}
	reply(w, map[string]map[string]map[string][]string{"data": {"result": groups}})
}

// file serves a stream like a file, which is how a stream looks whose connection breaks.
func (r *Ray) file(w http.ResponseWriter, request *http.Request) {
	if request.PathValue("mode") == "stream" {
		r.streams++
	}
	name := request.URL.Query().Get("filename")
	text, found := r.files[name]
	switch {
	case r.older != "" && request.URL.Query().Get("format") != "text":
		text = "1" + text
	case r.older != "" && !found:
		text = "[get_logs] Fetch log error: A file is not found at: /tmp/ray/session_latest/logs/" + name
	case r.older != "":
	case !found:
		http.Error(w, "A file is not found at: /tmp/ray/session_latest/logs/"+name, http.StatusInternalServerError)
		return
	case text == "":
		http.Error(w, "500 Internal Server Error\n\nServer got itself in trouble", http.StatusInternalServerError)
		return
	}
	lines := slices.Collect(strings.Lines(text))
	if n, _ := strconv.Atoi(request.URL.Query().Get("lines")); n > 0 {
		lines = lines[max(len(lines)-n, 0):]
	}
	w.Header().Set("Content-Type", "text/plain")
	_, _ = w.Write([]byte(strings.Join(lines, "")))
}

func (r *Ray) listNodes(w http.ResponseWriter, _ *http.Request) {
	reply(w, map[string]map[string]map[string][]ray.Node{"data": {"result": {"result": {{ID: Node, Address: NodeAddress, Head: true},
		{ID: "worker-1"}, {ID: "worker-2"}}}}})
}

// HoldActors says which actors are alive.
func (r *Ray) HoldActors(actors ...ray.Actor) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.actors = actors
}

func (r *Ray) listActors(w http.ResponseWriter, _ *http.Request) {
	reply(w, map[string]map[string]map[string][]ray.Actor{"data": {"result": {"result": r.actors}}})
}

func listNothing(w http.ResponseWriter, _ *http.Request) {
	reply(w, map[string]map[string]map[string][]struct{}{"data": {"result": {"result": {}}}})
}
