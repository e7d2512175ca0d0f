package usage

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var today = time.Date(2030, 3, 1, 12, 0, 0, 0, time.UTC)

func stored(t *testing.T, namespace string) (entries []Entry) {
	require.NoError(t, Read(t.Context(), testenv.API, namespace, "", func(_ string, entry Entry) { entries = append(entries, entry) }))
	return entries
}

func TestVersion1OpensAndIsAddedTo(t *testing.T) {
	text, err := os.ReadFile("testdata/usage-v1.json")
	require.NoError(t, err)
	ledger := &Ledger{Client: testenv.API, Namespace: testenv.Namespace(t)}
	require.NoError(t, testenv.API.Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: ledger.Namespace, Name: "rayshare-usage-2030-03-01",
			Labels: map[string]string{DayLabel: "2030-03-01"}},
		Data: map[string]string{"usage.json": string(text)},
	}))
	ledger.Add(Entry{Pool: "vision", Run: "taskrun/part", UID: "1", Idle: Amounts{GPU: 2}})
	require.NoError(t, ledger.Flush(t.Context(), today))
	assert.Equal(t, []Entry{{Pool: "vision", Run: "workflow/train", UID: "1", Busy: Amounts{8, 32, 2}, Idle: Amounts{4, 16, 3}, Steps: 5,
		ColdStartsSaved: 4}}, stored(t, ledger.Namespace))
}

// losesReply fails a create that has arrived.
type losesReply struct{ client.Client }

func (c losesReply) Create(ctx context.Context, object client.Object, options ...client.CreateOption) error {
	return errors.Join(c.Client.Create(ctx, object, options...), errors.New("connection reset"))
}

func TestLostReplyCountsNothingTwice(t *testing.T) {
	ledger := &Ledger{Client: losesReply{testenv.API}, Namespace: testenv.Namespace(t)}
	ledger.Add(Entry{Pool: "a", Steps: 1})
	require.Error(t, ledger.Flush(t.Context(), today))
	ledger.Add(Entry{Pool: "a", Steps: 2})
	require.NoError(t, ledger.Flush(t.Context(), today))
	assert.Equal(t, []Entry{{Pool: "a", Steps: 3}}, stored(t, ledger.Namespace))
}

func TestFullDayFitsItsConfigMapAndLosesNothing(t *testing.T) {
	ledger, long, third := &Ledger{Client: testenv.API, Namespace: testenv.Namespace(t)}, strings.Repeat("x", 300), 1e7/3.0
	for i := range 3000 {
		amounts := Amounts{third, third, third}
		ledger.Add(Entry{Pool: fmt.Sprint(i%500, long), Run: long, UID: types.UID(fmt.Sprintf("%036d", i)), Busy: amounts,
			Idle: amounts, Starting: amounts, Steps: 1})
		if i%700 == 0 {
			require.NoError(t, ledger.Flush(t.Context(), today))
		}
	}
	require.NoError(t, ledger.Flush(t.Context(), today))
	var sum Entry
	for _, entry := range stored(t, ledger.Namespace) {
		sum.Add(entry)
	}
	assert.Equal(t, 3000, sum.Steps)
}

func TestOldDaysGo(t *testing.T) {
	ledger := &Ledger{Client: testenv.API, Namespace: testenv.Namespace(t)}
	for _, days := range []int{0, 1, KeptDays} {
		ledger.Add(Entry{Pool: fmt.Sprint(days)})
		require.NoError(t, ledger.Flush(t.Context(), today.AddDate(0, 0, days)))
	}
	assert.Equal(t, []Entry{{Pool: "1"}, {Pool: "31"}}, stored(t, ledger.Namespace))
}
