package install

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/internal/node"
)

func write(t *testing.T, path, text string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o750))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o700)) //nolint:gosec // some are programs
}

func output(t *testing.T, variable string, command ...string) string {
	process := exec.CommandContext(t.Context(), command[0], command[1:]...)
	process.Env = append(os.Environ(), variable)
	said, err := process.CombinedOutput()
	require.NoError(t, err, "%s", said)
	return string(said)
}

func TestOnlyKubeRaysWaitIsReplacedAndOtherShellsGetTheImagesBashEnv(t *testing.T) {
	folder := t.TempDir()
	require.NoError(t, Into(folder))
	write(t, filepath.Join(folder, node.Program), "#!/bin/sh\necho \"$@\"\n")
	write(t, filepath.Join(folder, "own file"), "ACTIVE=yes\n")
	t.Setenv("PLACE", folder)
	shell := func(script string) string {
		return output(t, "BASH_ENV="+filepath.Join(folder, node.BashEnv), "bash", "-c", "--", script)
	}
	for own, want := range map[string]string{"": "unset no\n", "$PLACE/own file": "$PLACE/own file yes\n", "/missing": "/missing no\n"} {
		t.Setenv("BASH_ENV", own)
		require.NoError(t, KeepBashEnv(folder))
		assert.Equal(t, want, shell(`echo "$(printenv BASH_ENV || echo unset) ${ACTIVE:-no}"`))
	}
	const loop = "if ray health-check --address head.svc:6379 >/dev/null; then echo 'GCS is ready.'; fi"
	assert.Equal(t, "await head.svc:6379\n", shell("\n\t\tSECONDS=0\n"+loop))
	assert.Equal(t, "GCS is ready.\n", shell("ray() { :; }; "+loop))
}

func TestSupervisorOfAnUnknownRayLoadsAllThatItAsksFor(t *testing.T) {
	folder, python := t.TempDir(), filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), "hera-python")
	require.NoError(t, Into(folder))
	t.Setenv("RAYSHARE_NODE_SUPERVISES", "1")
	for version, want := range map[string]string{
		"2.54.0": "False 1 True\n", "2.37.0": "False 1 True\n", "2.55.0": "True 1 True\n", "3.0.0.dev0": "True 1 True\n",
	} {
		packages := t.TempDir()
		write(t, filepath.Join(packages, "ray/_version.py"), "commit = \"\"\nversion = \""+version+"\"\n")
		write(t, filepath.Join(packages, "ray/__init__.py"), "from ray._private.label_utils import yaml\n")
		write(t, filepath.Join(packages, "ray/_private/label_utils.py"), "import yaml\n")
		assert.Equal(t, want, output(t, "PYTHONPATH="+packages+":"+folder, python, "-c",
			`import gc, ray, sys; print("yaml" in sys.modules, ray.yaml.safe_load("1"), gc.isenabled())`), version)
	}
}
