package lanes

import (
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestLaneThatHangsHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queue, open := Start(t.Context()), make(chan struct{})
		var begun, others atomic.Int32
		stuck := queue.Lane(3, func(string) time.Duration {
			begun.Add(1)
			<-open
			return 0
		})
		for i := range 100 {
			stuck.Add(strconv.Itoa(i))
		}
		queue.Lane(3, func(string) time.Duration {
			others.Add(1)
			return 0
		}).Add("0")
		synctest.Wait()
		assert.Equal(t, []int32{3, 1}, []int32{begun.Load(), others.Load()})
		close(open)
		synctest.Wait()
		assert.EqualValues(t, 100, begun.Load())
	})
}

func TestRequestsDuringWorkBecomeOneMoreTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		open := make(chan struct{})
		var turns atomic.Int32
		lane := Start(t.Context()).Lane(3, func(string) time.Duration {
			turns.Add(1)
			<-open
			return 0
		})
		for range 5 {
			lane.Add("a")
			synctest.Wait()
		}
		assert.EqualValues(t, 1, turns.Load())
		close(open)
		synctest.Wait()
		assert.EqualValues(t, 2, turns.Load())
	})
}

func TestWorkComesAgainAlsoAfterAPanicUntilItsLaneIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var turns atomic.Int32
		lane := Start(t.Context()).Lane(1, func(string) time.Duration {
			if turns.Add(1) == 1 {
				panic("an odd object")
			}
			return time.Hour
		})
		lane.Add("a")
		time.Sleep(panicRetry + 90*time.Minute)
		assert.EqualValues(t, 3, turns.Load())
		lane.Close()
		lane.Add("b")
		time.Sleep(5 * time.Hour)
		assert.EqualValues(t, 3, turns.Load())
	})
}
