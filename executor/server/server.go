// Package server answers template.execute, the call with which Argo's agent, or a Tekton step, asks for a step.
package server

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"

	"github.com/rayshare/rayshare/executor/engine"
)

const (
	// PluginKey is the key under a template's "plugin" that holds a step.
	PluginKey = "rayshare"
	// ExecutePath is the route of the template.execute call.
	ExecutePath = "/api/v1/template.execute"
	// callTimeout is below the 30 seconds that Argo's agent allows.
	callTimeout = 25 * time.Second
)

// ErrBadCall marks an error of Server.Execute as the caller's mistake.
var ErrBadCall = errors.New("bad call")

// Call is a template.execute request for one of our steps.
type Call struct {
	// Name is the template's name.
	Name string
	// Step is the JSON under plugin.rayshare.
	Step json.RawMessage
}

type executeRequest struct {
	Template *struct {
		Name   string                     `json:"name"`
		Plugin map[string]json.RawMessage `json:"plugin"`
	} `json:"template"`
}

// Server answers template.execute.
type Server struct {
	// Token is the bearer token that callers must send. If it is empty, none is asked for.
	Token string
	// Execute answers a call for one of our steps. Any error but ErrBadCall makes the caller try again.
	Execute func(context.Context, Call) (engine.Reply, error)
}

// Serve answers calls on listener until ctx ends.
func (s Server) Serve(ctx context.Context, listener net.Listener) error {
	router := echo.New()
	router.Use(middleware.Recover(), middleware.BodyLimit("2M"), middleware.ContextTimeout(callTimeout))
	if s.Token != "" {
		router.Use(middleware.KeyAuthWithConfig(middleware.KeyAuthConfig{
			Validator: func(token string, _ echo.Context) (bool, error) {
				return subtle.ConstantTimeCompare([]byte(token), []byte(s.Token)) == 1, nil
			},
			ErrorHandler: func(error, echo.Context) error {
				return echo.NewHTTPError(http.StatusUnauthorized, "the bearer token is missing or wrong")
			},
		}))
	}
	router.POST(ExecutePath, s.execute)

	server := &http.Server{Handler: router, ReadHeaderTimeout: callTimeout, BaseContext: func(net.Listener) context.Context { return ctx }}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (s Server) execute(c echo.Context) error {
	// Echo's binder would insist on a Content-Type, which callers with curl or wget leave out.
	var request executeRequest
	if err := json.NewDecoder(c.Request().Body).Decode(&request); err != nil {
		return echo.NewHTTPError(http.StatusBadRequest, "the body is not a template.execute request in JSON: "+err.Error())
	}
	if request.Template == nil {
		return echo.NewHTTPError(http.StatusBadRequest, `the body needs a template: {"template": {"name": ..., "plugin": {"rayshare": ...}}}`)
	}
	step, ours := request.Template.Plugin[PluginKey]
	if !ours {
		// An empty reply lets Argo ask the next plugin.
		return c.JSON(http.StatusOK, engine.Reply{})
	}
	reply, err := s.Execute(c.Request().Context(), Call{Name: request.Template.Name, Step: step})
	if errors.Is(err, ErrBadCall) {
		return echo.NewHTTPError(http.StatusBadRequest, err.Error())
	} else if err != nil {
		// Argo's agent retries 503, and fails the node on any other error.
		return echo.NewHTTPError(http.StatusServiceUnavailable, err.Error())
	}
	return c.JSON(http.StatusOK, reply)
}
