package figures

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

type cpuSample struct {
	at      time.Time
	seconds float64
}

var cpu struct {
	sync.Mutex
	samples []cpuSample
}

// WatchCPU samples the machine's CPU time until a benchmark ends.
func WatchCPU(tb testing.TB) {
	var watching sync.WaitGroup
	tb.Cleanup(watching.Wait)
	watching.Go(func() {
		for ; tb.Context().Err() == nil; time.Sleep(20 * time.Millisecond) {
			var user, nice, system float64
			text, err := os.ReadFile("/proc/stat")
			if err == nil {
				_, err = fmt.Sscanf(string(text), "cpu %f %f %f", &user, &nice, &system)
			}
			if !assert.NoError(tb, err) {
				return
			}
			cpu.Lock()
			cpu.samples = append(cpu.samples, cpuSample{time.Now(), (user + nice + system) / 100})
			cpu.Unlock()
		}
	})
}

// CPUSeconds returns those of the time that has just passed, all of which WatchCPU must have seen.
func CPUSeconds(last time.Duration) float64 {
	cpu.Lock()
	defer cpu.Unlock()
	first, _ := slices.BinarySearchFunc(cpu.samples, time.Now().Add(-last), func(s cpuSample, at time.Time) int { return s.at.Compare(at) })
	return cpu.samples[len(cpu.samples)-1].seconds - cpu.samples[min(first, len(cpu.samples)-1)].seconds
}
