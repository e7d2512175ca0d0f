//go:build e2e

package e2e

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// saysBuild prints which build of lib it has, and from which environment.
const saysBuild = `entrypoint: python -c "import lib, sys; print('got', lib.BUILD, sys.prefix)"`

var gotBuild = regexp.MustCompile(`got (\S+) (\S+)`)

func (s *scenario) build(dir string, lines ...string) (build, environment string) {
	s.Helper()
	command := s.terminal(s.pool, strings.Join(append([]string{saysBuild}, lines...), "\n"))
	command.Dir = dir
	log, _ := s.finish(command, 0)
	got := gotBuild.FindStringSubmatch(log)
	return got[1], got[2]
}

// server serves files to pods, which a test can replace.
func (s *scenario) server() (url string, put func(name string, contents []byte)) {
	var files sync.Map
	port := s.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if contents, found := files.Load(r.URL.Path); found {
			// No cache may take its word for that.
			w.Header().Set("Cache-Control", "max-age=86400")
			etag := fmt.Sprintf(`"%x"`, sha256.Sum256(contents.([]byte)))
			if w.Header().Set("ETag", etag); r.Header.Get("If-None-Match") != etag && path.Ext(r.URL.Path) == ".whl" {
				s.downloads.Add(1)
			}
			http.ServeContent(w, r, path.Base(r.URL.Path), time.Time{}, bytes.NewReader(contents.([]byte)))
		} else {
			http.NotFound(w, r)
		}
	}))
	return fmt.Sprintf("http://%s:%d", nodeAddress, port), func(name string, contents []byte) { files.Store(name, contents) }
}

// index serves each version of lib.
func (s *scenario) index(versions ...string) (options string) {
	url, put := s.server()
	page := "<html>"
	for _, version := range versions {
		name := "lib-" + version + "-py3-none-any.whl"
		put("/"+name, wheel(s, "lib", version, version))
		page += `<a href="/` + name + `">` + name + "</a>"
	}
	put("/simple/lib/", []byte(page))
	return "--index-url " + url + "/simple --trusted-host " + nodeAddress
}

func TestPackagesAreNewForEachRunUnlessTheyArePinned(t *testing.T) {
	s := parallel(t)
	s.releasePool()
	url, put := s.server()
	const name = "/lib-1.0-py3-none-any.whl"
	byURL := "runtimeEnv: {pip: [--no-index, --trusted-host " + nodeAddress + ", '" + url + name + "']}"
	put(name, wheel(t, "lib", "1.0", "first"))
	step := "    plugin:\n      rayshare:\n" + indent(8, saysBuild, byURL, headOnly, "submitter: {mode: inline}")
	wf := s.submit(s.pool, "spec:\n  templates:\n  - {name: main, steps: [[{name: a, template: job}], [{name: b, template: "+
		"job}]]}\n  - name: job\n"+step)
	s.awaitEnd(wf, wfv1.WorkflowSucceeded)
	records := s.records(wf)
	assert.Regexp(t, "^got first ", gotBuild.FindString(records[0].Log))
	assert.Equal(t, gotBuild.FindString(records[0].Log), gotBuild.FindString(records[1].Log), "the steps of one run share an environment")
	put(name, wheel(t, "lib", "1.0", "rebuilt"))
	build, _ := s.build("", byURL, headOnly)
	assert.Equal(t, "rebuilt", build)
	build, _ = s.build("", byURL, headOnly)
	assert.Equal(t, []any{"rebuilt", int64(2)}, []any{build, s.downloads.Load()}, "each build is downloaded once")

	index := s.index("1.0", "2.0")
	included := func(version string) (string, string) {
		return s.build(s.folderWith(map[string]string{"requirements.txt": index + "\nlib==" + version + "\n"}),
			`runtimeEnv: {working_dir: ., pip: ["-r ${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}/requirements.txt"]}`, headOnly)
	}
	build, first := included("1.0")
	assert.Equal(t, "1.0", build)
	_, again := included("1.0")
	assert.Equal(t, first, again, "what is pinned stays cached")
	build, _ = included("2.0")
	assert.Equal(t, "2.0", build)
}

func TestEveryNodeInstallsPackagesBeforeADriverAsks(t *testing.T) {
	s := parallel(t)
	s.releasePool()
	url, put := s.server()
	put("/lib/", []byte(`<html><a href="/lib-1.0-py3-none-any.whl">lib-1.0-py3-none-any.whl</a>`))
	put("/lib-1.0-py3-none-any.whl", wheel(t, "lib", "1.0", "ahead"))
	packages := "runtimeEnv: {pip: ['--index-url " + url + " --trusted-host " + nodeAddress + "', lib==1.0]}"
	s.succeeds(argoInline(s, s.pool, "prewarm: true", packages))
	s.eventually("the head and the worker have the wheel", func(c *assert.CollectT) { assert.EqualValues(c, 2, s.downloads.Load()) })
	put("/lib/", nil)
	s.runOnPool(python(`assert ray.get(ray.remote(lambda: __import__("lib").BUILD).remote()) == __import__("lib").BUILD == "ahead"`), packages)

	// Ray itself would never tell the worker of this job.
	put("/lib/", []byte(`<html><a href="/lib-2.0-py3-none-any.whl">lib-2.0-py3-none-any.whl</a>`))
	put("/lib-2.0-py3-none-any.whl", wheel(t, "lib", "2.0", "beside"))
	packages = strings.Replace(packages, "lib==1.0", "lib==2.0", 1)
	s.runOnPool("entrypoint: 'true'", packages)
	s.eventually("both have the second wheel", func(c *assert.CollectT) { assert.EqualValues(c, 4, s.downloads.Load()) })
}

func TestPackagesThatBringAnotherRayAreRefused(t *testing.T) {
	s := parallel(t)
	url, put := s.server()
	const name = "/ray-1.2.3-py3-none-any.whl"
	put(name, wheelOf(t, "ray", "1.2.3", map[string]string{"ray/__init__.py": "__version__ = '1.2.3'"}))
	packages := "runtimeEnv: {pip: [--no-index, --trusted-host " + nodeAddress + ", '" + url + name + "']}"
	// The second wording is an older Ray's own.
	assert.Regexp(t, "install Ray 1.2.3|current version: 1.2.3", s.fails(argoInline(s, commonPool, "entrypoint: 'true'", packages)))
}

func TestIndexTakesATokenFromASecretThatAppearsNowhere(t *testing.T) {
	s := parallel(t)
	const token = "hunter2-of-the-index"
	s.create(`{metadata: {name: $POOL}, stringData: {TOKEN: `+token+`}}`, &corev1.Secret{})
	url, put := s.server()
	put("/"+token+"/lib-1.0-py3-none-any.whl", wheel(t, "lib", "1.0", "private"))
	put("/"+token+"/lib/", []byte(`<html><a href="../lib-1.0-py3-none-any.whl">lib-1.0-py3-none-any.whl</a>`))
	install := func(requirement string) client.Object {
		return argoPod(s, commonPool, saysBuild, "envFrom: [{secretRef: {name: $POOL}}]",
			"runtimeEnv: {config: {eager_install: false}, pip: ['--index-url "+url+"/${TOKEN} --trusted-host "+nodeAddress+"', "+requirement+"]}")
	}
	found, missing := install("lib==1.0"), install("lib==2.0")
	r := s.succeeds(found)
	assert.Contains(t, r.Log, "got private")
	said := s.fails(missing)
	assert.Contains(t, said, "lib==2.0")
	assert.NotContains(t, fmt.Sprint(said, s.jobs(r.Cluster, missing), s.records(missing)[0].Log), token)
	assert.Empty(t, s.filesWith(token, headOf(r.Cluster), "/tmp/ray/session_latest/logs/ /var/lib/rayshare"))
}

// filesWith searches folders of a node for a secret, with a pattern that is not itself the secret.
func (s *scenario) filesWith(secret string, node victim, folders string) string {
	// In spite of -s, BusyBox's grep complains of sockets, and of the folders that the agent removes meanwhile.
	return s.shellOn(node, "grep -rl ["+secret[:1]+"]"+secret[1:]+" "+folders+" 2>&1 | sed '/: No such /d'")
}

func TestSoakZipThatIsReplacedBesideAnOlderJobIsDownloadedAnew(t *testing.T) {
	s := parallel(t)
	s.releasePool()
	folder, cluster := s.volume()
	publish := func(build string) {
		for _, name := range []string{"app", "lib"} {
			require.NoError(t, os.WriteFile(filepath.Join(folder, name+".zip"),
				zipOf(t, map[string]string{"top/" + name + ".py": "BUILD = '" + build + "'"}), 0o600))
		}
	}
	const code = `runtimeEnv: {working_dir: "file:///volume/app.zip", py_modules: ["file:///volume/lib.zip"]}`
	sees := func(build string) string {
		return python(`def look():
    import app, lib
    return app.BUILD, lib.BUILD, open("app.py").read()`, `assert {look(), ray.get(ray.remote(look).remote())} == {("`+build+`", "`+build+`", "BUILD = '`+build+`'")}`)
	}
	l := s.ledger()
	publish("first")
	older := argoInline(s, s.pool,
		strings.Replace(sees("first"), "  def look", "  os.system('"+l.write("runs")+" && "+l.wait("end")+"')\n  def look", 1), code, cluster)
	s.eventually("the older job runs", func(c *assert.CollectT) { assert.Len(c, l.lines(), 1, s.said(older)) })
	publish("second")
	_, _, used := s.runOnPool(sees("second"), code, cluster)
	l.open("end")
	assert.Equal(t, used, s.succeeds(older).Cluster)
}

// backend builds the wheel that lies in a project, and so needs no index.
const backend = `import shutil
def build_wheel(folder, *_, **__):
    return shutil.copy("lib-1.0-py3-none-any.whl", folder).rpartition("/")[2]`

func TestSoakBranchWithANewCommitIsInstalledAnew(t *testing.T) {
	s := parallel(t)
	s.releasePool()
	folder, cluster := s.volume()
	shell := func(script string) {
		command := exec.CommandContext(t.Context(), "bash", "-ec", script)
		command.Dir = folder
		output, err := command.CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	// The lab's image has no git.
	shell(`mkdir bin repo; cp "$(git --exec-path)/git" $(ldd "$(git --exec-path)/git" | grep -o '/[^ ]*lib\(pcre\|z\)[^ ]*') bin; ln -s git bin/git-upload-pack; git -C repo init -q -b main`)
	write := func(name string, contents []byte) {
		require.NoError(t, os.WriteFile(filepath.Join(folder, "repo", name), contents, 0o600))
	}
	write("backend.py", []byte(backend))
	write("pyproject.toml", []byte("[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"))
	for _, commit := range []string{"first", "second"} {
		write("lib-1.0-py3-none-any.whl", wheel(t, "lib", "1.0", commit))
		shell("cd repo; git add .; git -c user.name=lab -c user.email=lab@example.com commit -qm " + commit)
		build, _ := s.build("", cluster,
			`runtimeEnv: {pip: [--no-index, "lib @ git+file://localhost/volume/repo@main"], env_vars: {PATH: "/volume/bin:/bin:${PATH}", LD_LIBRARY_PATH: /volume/bin, GIT_EXEC_PATH: /volume/bin}}`)
		assert.Equal(t, commit, build)
	}
}

// registry serves the lab's Ray image as team/train:latest, to the node alone. A build differs in the variable BUILD.
func (s *scenario) registry() (image string, push func(build string)) {
	s.needLab()
	ctr := func(args ...string) []byte {
		output, err := exec.CommandContext(s.Context(), "ctr", append([]string{"--namespace=k8s.io"}, args...)...).Output()
		require.NoError(s, err, args)
		return output
	}
	get := func(digest any) (object map[string]any) {
		require.NoError(s, json.Unmarshal(ctr("content", "get", digest.(string)), &object))
		return object
	}
	manifest := get(regexp.MustCompile(`sha256:\w+`).FindString(string(ctr("images", "list", "name=="+s.defaultImage()))))
	described := manifest["config"].(map[string]any)
	config := get(described["digest"])
	settings := config["config"].(map[string]any)
	variables := settings["Env"].([]any)

	var blobs sync.Map
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The node has the layer.
		blob, found := blobs.Load(path.Base(r.URL.Path))
		if !found {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", manifest["mediaType"].(string))
		w.Header().Set("Docker-Content-Digest", fmt.Sprintf("sha256:%x", sha256.Sum256(blob.([]byte))))
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(blob.([]byte)))
	}))
	s.Cleanup(server.Close)
	store := func(object any) (string, []byte) {
		text, err := json.Marshal(object)
		require.NoError(s, err)
		digest := fmt.Sprintf("sha256:%x", sha256.Sum256(text))
		blobs.Store(digest, text)
		return digest, text
	}
	return server.Listener.Addr().String() + "/team/train:latest", func(build string) {
		settings["Env"] = append(variables[:len(variables):len(variables)], "BUILD="+build+"-"+s.pool)
		digest, text := store(config)
		described["digest"], described["size"] = digest, len(text)
		_, text = store(manifest)
		blobs.Store("latest", text)
	}
}

func TestSoakRebuiltImageReachesTheNextRunAndAnUnchangedOneStaysWarm(t *testing.T) {
	s := parallel(t)
	s.releasePool()
	image, push := s.registry()
	// Nor does it have wget.
	cluster := "cluster: {image: '" + image +
		"', workers: [], volumes: [{name: nothing, hostPath: {path: /dev/null}}], volumeMounts: [{name: nothing, mountPath: /bin/wget}]}"
	push("first")
	_, _, first := s.runOnPool("entrypoint: test $BUILD = first-$POOL", cluster)
	assert.Equal(t, first, s.succeeds(argoInline(s, s.pool, "entrypoint: test $BUILD = first-$POOL", cluster)).Cluster)
	if strings.HasSuffix(s.defaultImage(), newestRay) {
		// Its name tells no version, so it starts fenced.
		s.eventually("the head is seen to ask for the token", func(c *assert.CollectT) { assert.NotContains(c, s.fencedPods(), first.Name) })
	}
	push("second")
	_, said, _ := s.runOnPool("entrypoint: test $BUILD = second-$POOL", cluster)
	assert.Contains(t, said, "its image "+image+" has been rebuilt")
	var pods corev1.PodList
	require.NoError(t, api.List(t.Context(), &pods, client.InNamespace(s.namespace)))
	for _, pod := range pods.Items {
		assert.NotEqual(t, "pull", pod.Spec.Containers[0].Name, "a probe is left")
	}
}
