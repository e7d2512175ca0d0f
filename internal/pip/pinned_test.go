package pip

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestPinned(t *testing.T) {
	commit := strings.Repeat("3f9c2ab1", 5)
	for _, line := range []string{
		"torch==2.4.1+cu121", "ray[default] == 2.54.0 ; python_version > '3'", "a===1 --hash=sha256:00", "# remark", "",
		"--index-url https://example.com/simple", "a==1 # why",
		"git+https://example.com/a.git@" + commit, "a @ https://example.com/a.whl#sha256=" + strings.Repeat("0a", 32),
	} {
		assert.True(t, Pinned(line), line)
	}
	for _, line := range []string{
		"torch", "torch>=2", "torch==2.*", "torch~=2.4", "a==1,>0 b", "git+https://example.com/a.git@main",
		"git+https://example.com/a.git@v1.2", "https://example.com/a-1.0-py3-none-any.whl",
		"https://" + commit + "@example.com/a.whl", "https://example.com/a.whl?token=" + commit, "-r https://example.com/requirements.txt",
		"-f /wheels", "--find-links=https://example.com", "-e /code/" + commit, "${PACKAGE}",
	} {
		assert.False(t, Pinned(line), line)
	}
	for dependency, moves := range map[string]bool{`"numpy"`: true, `"numpy=1.26"`: true, `"numpy==1.26.4"`: false,
		`"conda-forge::zlib=1.3=h1_0"`: false, `"pip"`: false, `{"pip": []}`: false} {
		assert.Equal(t, moves, CondaMoves(json.RawMessage(dependency)), dependency)
	}
}
