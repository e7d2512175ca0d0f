package rayjobs

import (
	"context"
	"net/http"
	"slices"
)

// Environment is a runtime environment that a node has set up.
type Environment struct {
	WorkingDir string   `json:"working_dir"`
	PyModules  []string `json:"py_modules"`
	// Hook is the node agent's field.
	Hook struct {
		Job string `json:"job"`
	} `json:"rayshare"`
}

// Downloads reports whether the environment has code from uri.
func (e Environment) Downloads(uri string) bool {
	return e.WorkingDir == uri || slices.Contains(e.PyModules, uri)
}

// HeldEnvironments returns the runtime environments that a process on some node still uses.
func (c Client) HeldEnvironments(ctx context.Context) ([]Environment, error) {
	var reply stateReply[struct {
		Result []struct {
			Environment Environment `json:"runtime_env"`
			References  int         `json:"ref_cnt"`
		} `json:"result"`
	}]
	// Without a limit, Ray gives 100.
	err := c.call(ctx, callTimeout, http.MethodGet, "/api/v0/runtime_envs?detail=true&limit=10000", nil, &reply)
	var held []Environment
	for _, state := range reply.Data.Result.Result {
		if state.References > 0 {
			held = append(held, state.Environment)
		}
	}
	return held, err
}

// stateReply is the envelope of the state API's answers.
type stateReply[T any] struct {
	Data struct {
		Result T `json:"result"`
	} `json:"data"`
}
