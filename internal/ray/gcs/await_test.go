package gcs

import (
	"net"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAwaitOutlastsAProxyThatHasNoServerYet(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, listener.Close()) })
	var connections atomic.Int32
	go func() {
		for connection, err := listener.Accept(); err == nil; connection, err = listener.Accept() {
			if connections.Add(1) == 3 {
				_, _ = connection.Write([]byte{0})
			}
			_ = connection.Close()
		}
	}()
	require.NoError(t, Await(t.Context(), listener.Addr().String()))
	assert.EqualValues(t, 3, connections.Load())
}
