//go:build e2e

package e2e

import (
	"debug/elf"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// workshop is a folder outside the checkout with a clone of its last commit, as a user would have.
type workshop struct {
	*scenario
	folder string
	env    []string
}

func (s *scenario) workshop() *workshop {
	s.needLab()
	w := &workshop{scenario: s, folder: s.TempDir()}
	checkout, err := filepath.Abs("../..")
	require.NoError(s, err)
	w.shell("git clone --quiet 'file://" + checkout + "' rayshare")
	return w
}

func (w *workshop) shell(script string) string {
	w.Helper()
	command := exec.CommandContext(w.Context(), "bash", "-euo", "pipefail", "-c", script)
	// The flags of the make that runs the tests are not the user's.
	command.Dir, command.Env = w.folder, append(append(os.Environ(), "MAKEFLAGS="), w.env...)
	stdout, _ := w.finish(command, 0)
	return stdout
}

// dist returns the file of `make dist` that matches a pattern.
func (w *workshop) dist(pattern string) string {
	w.shell("make -C rayshare dist DIST=../dist PLATFORMS=linux/" + runtime.GOARCH +
		" && rm -rf rayshare && cd dist && sha256sum --check SHA256SUMS")
	files, err := filepath.Glob(filepath.Join(w.folder, "dist", pattern))
	require.NoError(w, err)
	require.Len(w, files, 1)
	return files[0]
}

// useBuildah makes `make image` work without a network: its build stage is busybox, with this machine's Go.
func (w *workshop) useBuildah() {
	require.NoError(w, os.WriteFile(filepath.Join(w.folder, "registries.conf"),
		[]byte("[[registry]]\nlocation = \""+localRegistry+"\"\ninsecure = true\n"), 0o600))
	goEnv := strings.Fields(w.shell("go env GOROOT GOMODCACHE GOCACHE"))
	w.env = append(w.env, "BUILDER=buildah", "STORAGE_DRIVER=vfs", "BUILDAH_ISOLATION=chroot",
		"CONTAINERS_REGISTRIES_CONF="+filepath.Join(w.folder, "registries.conf"),
		"IMAGE_FLAGS=--build-arg BUILD_IMAGE=localhost/go -v "+goEnv[0]+":/go -v "+goEnv[1]+":/modules -v "+goEnv[2]+":/cache")
	w.Cleanup(func() { w.shell("buildah rm --all && buildah rmi --all --force") })
	w.shell(`base=$(buildah from scratch) && root=$(buildah mount "$base") && mkdir "$root/bin" "$root/tmp"
		cp /bin/busybox "$root/bin/sh"
		buildah config --env PATH=/go/bin:/bin --env GOMODCACHE=/modules --env GOCACHE=/cache --env GOPROXY=off "$base"
		buildah commit --quiet "$base" localhost/go`)
}

// background runs a server until the test ends.
func (s *scenario) background(program string, args ...string) {
	server := exec.CommandContext(s.Context(), program, args...)
	require.NoError(s, server.Start())
	s.Cleanup(func() {
		assert.NoError(s, server.Process.Kill())
		assert.EqualError(s, server.Wait(), "signal: killed")
	})
}

const localRegistry = "localhost:5000"

func (w *workshop) startRegistry() {
	config := filepath.Join(w.folder, "registry.yaml")
	require.NoError(w, os.WriteFile(config, []byte("{version: 0.1, storage: {inmemory: {}}, http: {addr: '"+localRegistry+"'}}"), 0o600))
	w.background("docker-registry", "serve", config)
}

// The release workflow pushes its image with the same command.
func TestSoakReleasedImageIsStaticFilesAndNotRootOnBothArchitectures(t *testing.T) {
	const image = localRegistry + "/rayshare:1"
	w := alone(t).workshop()
	w.useBuildah()
	w.startRegistry()
	// For a manifest, buildah does not take the registry as insecure from its configuration.
	w.shell("make -C rayshare push-all PUSH_FLAGS=--tls-verify=false IMAGE=" + image + " && buildah rmi --all --force")
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		container := strings.TrimSpace(w.shell("buildah from --quiet --pull-always --arch " + arch + " " + image))
		assert.Equal(t, arch+" 65532:65532",
			strings.TrimSpace(w.shell("buildah inspect --format '{{.OCIv1.Architecture}} {{.OCIv1.Config.User}}' "+container)))
		root := strings.TrimSpace(w.shell("buildah mount " + container))
		files, err := fs.Glob(os.DirFS(root), "*")
		require.NoError(t, err)
		require.Equal(t, []string{"rayshare", "rayshare-mover", "rayshare-node"}, files)
		for _, file := range files {
			binary, err := elf.Open(filepath.Join(root, file))
			require.NoError(t, err)
			assert.Equal(t, machine, binary.Machine)
			assert.Nil(t, binary.Section(".interp"))
			assert.NoError(t, binary.Close())
			t.Log(arch, w.shell("du -m "+root+"/"+file+" | cut -f1"), "MiB")
		}
	}
}

// The only change to the README's text is the user's own registry.
func TestSoakReadmeWordForWord(t *testing.T) {
	w := alone(t).workshop()
	w.useBuildah()
	w.startRegistry()

	// The README's release has the name of the lab's own.
	w.shell("helm get values rayshare -n rayshare-system -o yaml >lab.yaml && helm uninstall rayshare -n rayshare-system")
	t.Cleanup(func() {
		w.shell("helm uninstall rayshare -n rayshare-system --ignore-not-found")
		w.shell("helm install rayshare rayshare/manifests/chart -n rayshare-system --values lab.yaml --wait")
		w.removeNamespace("research")
	})

	block := func(page, pattern string) string {
		match := regexp.MustCompile("(?s)" + pattern + "\n(.*?)```").FindStringSubmatch(w.shell("cat rayshare/" + page))
		require.NotNil(t, match, pattern)
		return strings.ReplaceAll(match[1], "registry.example.com", localRegistry)
	}
	require.NoError(t, os.WriteFile(filepath.Join(w.folder, "rayshare", "hello.yaml"), []byte(block("README.md", "```yaml")), 0o600))
	printed := w.shell("cd rayshare\n" + block("README.md", "Install it.*?```sh"))
	t.Log(printed)
	assert.Contains(t, printed, "'CPU'")
	assert.Contains(t, printed, "rayshare.dev/pool=experiments")
	w.shell("kubectl wait workflow --all -n research --for jsonpath={.status.phase}=Succeeded --timeout " + patience.String())

	// Tekton's quick start begins where the image has been pushed.
	w.shell("helm uninstall rayshare -n rayshare-system")
	w.removeNamespace("research")
	assert.Contains(t, w.shell("cd rayshare\n"+block("docs/tekton.md", "## Quick start.*?```sh")), "'CPU'")
	w.shell("kubectl wait taskrun --all -n research --for condition=Succeeded --timeout " + patience.String())
}

// mainJob runs two workflows with one pool label, and wants one cluster for them, which then goes.
func (s *scenario) mainJob(account string) {
	var runs []*wfv1.Workflow
	for _, example := range []string{"argo/shared-pi.yaml", "argo/shared-primes.yaml"} {
		wf := &wfv1.Workflow{}
		s.decode(s.example(example), wf)
		wf.Spec.ServiceAccountName = account
		s.start(wf, s.pool)
		runs = append(runs, wf)
	}
	assert.Contains(s, s.succeeds(runs[0]).Log, "pi is about 3.1")
	s.succeeds(runs[1])
	used := s.clustersUsed(runs[0], runs[1])
	require.Len(s, used, 1)
	s.awaitGone(clusterStub(used[0]))
}

func TestSoakPlainYAMLRunsTheMainJob(t *testing.T) {
	s := parallel(t).inNewNamespace()
	w := s.workshop()
	w.shell("tar -xzf " + w.dist("*-plain.tar.gz") + `
		sed -i 's/research/` + s.namespace + `/g; s/rayshare-system/` + s.namespace + `-system/g' plain/*.yaml
		sed -i 's#newName: .*#newName: lab.local/rayshare\n    newTag: current#' plain/kustomization.yaml
		kubectl apply -k plain`)
	t.Cleanup(func() {
		s.checkNothingLeft()
		s.runs = nil
		assert.Contains(t, w.shell("kubectl delete --ignore-not-found -k plain && rayshare cleanup "+s.namespace),
			"no cluster of rayshare's remains")
	})
	s.apply(strings.Replace(s.example("platform/config.yaml"), "cpu: 1,", "cpu: 50m,", 1))
	s.mainJob("default")
}

func TestSoakCLIFromAGitURLRunsAJobAsAKubectlPlugin(t *testing.T) {
	w := parallel(t).workshop()
	w.env = []string{"PATH=" + w.folder + ":" + os.Getenv("PATH")}
	printed := w.shell(`(cd rayshare && CGO_ENABLED=0 go build -trimpath -o ../kubectl-rayshare ./cmd/rayshare)
		mv rayshare/examples/steps/hello.yaml . && rm -rf rayshare
		ln -s kubectl-rayshare kubectl_complete-rayshare
		kubectl rayshare run -n demo -f hello.yaml --label rayshare.dev/pool=` + commonPool + `
		kubectl rayshare status -n demo
		kubectl __complete rayshare doc`)
	assert.Regexp(t, `(?s)'CPU'.*pool=`+commonPool+`.*doctor\t`, printed)
}
