// Package raygcs makes the three calls to Ray's GCS for which its dashboard has no route. They would otherwise take a
// job. Their messages are a few bytes, which is not worth gRPC's library in every Ray pod.
package raygcs

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

const callTimeout = 10 * time.Second

// Client talks to the GCS at a host and port.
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
		return fmt.Errorf("calling Ray's GCS: %w", err)
	}
	defer response.Body.Close()
	// The outcome follows the body, unless there is none.
	if _, err := io.Copy(io.Discard, response.Body); err != nil {
		return fmt.Errorf("calling Ray's GCS: %w", err)
	}
	outcome := func(name string) string { return cmp.Or(response.Trailer.Get(name), response.Header.Get(name)) }
	if status := outcome("Grpc-Status"); status != "0" {
		return fmt.Errorf("the GCS answers %s with status %q: %.200s", method, status, outcome("Grpc-Message"))
	}
	return nil
}
