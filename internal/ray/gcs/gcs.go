// Package gcs makes the few calls to Ray's GCS and raylets for which its dashboard has no route. They would otherwise take a
// job. Their messages are a few bytes, which is not worth gRPC's library in every Ray pod.
package gcs

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

const callTimeout = 10 * time.Second

// Client talks to the GCS, or to a raylet, at a host and port.
type Client struct{ Address, Token string }

var transport = sync.OnceValue(func() *http.Transport {
	t := &http.Transport{Protocols: &http.Protocols{}, IdleConnTimeout: time.Minute}
	t.Protocols.SetUnencryptedHTTP2(true)
	return t
})

// KillActor ends an actor for good, and frees its name.
func (c Client) KillActor(ctx context.Context, id string) error {
	const forceKill, noRestart = 2, 3
	raw, err := hex.DecodeString(id)
	request := field(1, raw)
	for _, flag := range []protowire.Number{forceKill, noRestart} {
		request = protowire.AppendVarint(protowire.AppendTag(request, flag, protowire.VarintType), 1)
	}
	if err != nil {
		return err
	}
	return c.call(ctx, "ActorInfoGcsService/KillActorViaGcs", request)
}

// RemovePlacementGroup frees what a group holds.
func (c Client) RemovePlacementGroup(ctx context.Context, id string) error {
	raw, err := hex.DecodeString(id)
	if err != nil {
		return err
	}
	return c.call(ctx, "PlacementGroupInfoGcsService/RemovePlacementGroup", field(1, raw))
}

// DeleteKey removes an entry of the key-value store, if that is there.
func (c Client) DeleteKey(ctx context.Context, namespace, key []byte) error {
	return c.call(ctx, "InternalKVGcsService/InternalKVDel", append(field(1, key), field(2, namespace)...))
}

// SetCPUs changes how many a raylet counts.
func (c Client) SetCPUs(ctx context.Context, cpus float64) error {
	entry := protowire.AppendFixed64(protowire.AppendTag(field(1, []byte("CPU")), 2, protowire.Fixed64Type), math.Float64bits(cpus))
	return c.call(ctx, "NodeManagerService/ResizeLocalResourceInstances", field(1, entry))
}

var errUnknownCall = errors.New("this Ray lacks the call")

// IsUnknownCall reports whether Ray is too old for a call.
func IsUnknownCall(err error) bool { return errors.Is(err, errUnknownCall) }

func field(number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
}

func (c Client) call(ctx context.Context, method string, message []byte) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	frame := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...) //nolint:gosec // it is small
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+c.Address+"/ray.rpc."+method, bytes.NewReader(frame))
	if err != nil {
		return err
	}
	request.Header = http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}}
	if c.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}
	response, err := transport().RoundTrip(request)
	if err != nil {
		return fmt.Errorf("calling Ray: %w", err)
	}
	defer response.Body.Close()
	// The outcome follows the body, unless there is none.
	if _, err := io.Copy(io.Discard, response.Body); err != nil {
		return fmt.Errorf("calling Ray: %w", err)
	}
	outcome := func(name string) string { return cmp.Or(response.Trailer.Get(name), response.Header.Get(name)) }
	const unimplemented = "12"
	if status := outcome("Grpc-Status"); status == unimplemented {
		return fmt.Errorf("%s: %w", method, errUnknownCall)
	} else if status != "0" {
		return fmt.Errorf("at %s, Ray answers %s with status %q: %.200s", c.Address, method, status, outcome("Grpc-Message"))
	}
	return nil
}
