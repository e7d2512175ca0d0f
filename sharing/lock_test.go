package sharing

import (
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// goldenID is the step ID of the holder in the golden lock.
const goldenID = "2e94c857abe251badc89"

func goldenLock(tb testing.TB) string {
	text, err := os.ReadFile("testdata/lock-v1.json")
	require.NoError(tb, err)
	return strings.TrimSpace(string(text))
}

func TestStoredLockOfAnEarlyJobOpensWhole(t *testing.T) {
	stored := strings.TrimSuffix(goldenLock(t), "}") + `,"early":true}`
	lock, err := decodeLock(goldenID, stored)
	require.NoError(t, err)
	var cluster rayv1.RayCluster
	assert.True(t, lock.Early)
	PutLock(&cluster, lock)
	assert.JSONEq(t, stored, cluster.Annotations[lockPrefix+goldenID])
}

func TestStoredLockOfAQueueOpensWhole(t *testing.T) {
	stored := strings.TrimSuffix(goldenLock(t), "}") +
		`,"priority":7,"behind":[{"priority":2,"arrived":"2026-01-02T03:04:05.006Z"},{"arrived":"2026-01-02T03:04:01Z"}]}`
	lock, err := decodeLock(goldenID, stored)
	require.NoError(t, err)
	var cluster rayv1.RayCluster
	assert.Len(t, lock.Turns(), 3)
	PutLock(&cluster, lock)
	assert.JSONEq(t, stored, cluster.Annotations[lockPrefix+goldenID])
}

func TestStoredLockOpensWhole(t *testing.T) {
	lock, err := decodeLock(goldenID, goldenLock(t))
	require.NoError(t, err)
	assert.False(t, lock.Held())

	var cluster rayv1.RayCluster
	PutLock(&cluster, lock)
	assert.Equal(t, map[string]string{"lock.rayshare.dev/" + goldenID: goldenLock(t)}, cluster.Annotations)
}

func TestUnreadableLocks(t *testing.T) {
	golden := goldenLock(t)
	for text, problem := range map[string]string{
		"":                             "not a lock",
		"{}":                           "lacks a version",
		`{"version": 2, "holder": []}`: "newer than this rayshare",
		strings.Replace(golden, "train-123", "other", 1):            "does not match",
		strings.Replace(golden, "2026-01-02T03:15", "tomorrow ", 1): "not a lock",
	} {
		_, err := decodeLock(goldenID, text)
		assert.ErrorContains(t, err, problem, text)
	}
}

func FuzzDecodeLock(f *testing.F) {
	f.Add(goldenLock(f))
	f.Add(`{"version": 2}`)
	f.Fuzz(func(t *testing.T, text string) {
		lock, err := decodeLock(goldenID, text)
		if err != nil {
			return
		}
		// Whatever is accepted must still protect its cluster after it has been written again.
		var cluster rayv1.RayCluster
		PutLock(&cluster, lock)
		again, found := LockOf(&cluster, lock.Holder)
		require.True(t, found)
		assert.Equal(t, lock.Held(), again.Held())
	})
}

func TestPruningNeverChangesWhenAClusterGoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var cluster rayv1.RayCluster
		now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
		var latest time.Time
		held := 0
		for i := range rapid.IntRange(1, 12).Draw(t, "steps") {
			now = now.Add(time.Duration(rapid.IntRange(0, 100).Draw(t, "pause")) * time.Second)
			lock := Lock{Holder: Holder{Step: strconv.Itoa(i)}, Expires: now.Add(time.Minute), IdleSeconds: rapid.Int64Range(0, 300).Draw(t, "idle")}
			PutLock(&cluster, lock)
			if rapid.Bool().Draw(t, "still running") {
				held++
				continue
			}
			ReleaseLock(&cluster, lock.Holder, time.Time{}, now)
			Tidy(&cluster, now)
			if expiry := now.Add(time.Duration(lock.IdleSeconds) * time.Second); expiry.After(latest) {
				latest = expiry
			}
		}
		locks, unreadable := Locks(&cluster)
		require.Empty(t, unreadable)
		var released []time.Time
		for _, lock := range locks {
			if !lock.Held() {
				released = append(released, lock.Expires)
			}
		}
		assert.Len(t, locks, held+len(released))
		if !latest.IsZero() {
			assert.Equal(t, []time.Time{latest}, released)
		}
	})
}
