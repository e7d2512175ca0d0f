package admission

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestJobThatStartsSlowlyIsNotTakenForASmallOne(t *testing.T) {
	var a appetite
	var p place
	now := time.Now()
	for mebibytes := int64(20); mebibytes <= 300; mebibytes += 20 {
		now = now.Add(settleTime / 2)
		a.watch(&p, mebibytes<<20, now)
		assert.EqualValues(t, unknownJob, a.expected())
	}
	a.watch(&p, 300<<20, now.Add(2*settleTime))
	assert.EqualValues(t, 330<<20, a.expected())
}
