package ray

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// The state API has no paging. A task's details are large, and a reply has to fit into maxReplyBody.
const maxItems, maxTasks = 10000, 2000

// Resources are amounts of Ray's resources, by name.
type Resources map[string]float64

// Node is a node of Ray's, and so a pod.
type Node struct {
	ID        string    `json:"node_id"`
	Address   string    `json:"node_ip"`
	Head      bool      `json:"is_head_node"`
	Resources Resources `json:"resources_total"`
}

// Actor is one of Ray's actors. Its Driver is the DriverID of the job that has created it.
type Actor struct {
	ID        string    `json:"actor_id"`
	State     string    `json:"state"`
	Name      string    `json:"name"`
	Namespace string    `json:"ray_namespace"`
	Class     string    `json:"class_name"`
	Driver    string    `json:"job_id"`
	Detached  bool      `json:"is_detached"`
	Resources Resources `json:"required_resources"`
	// Environment is its runtime environment, as JSON.
	Environment string `json:"serialized_runtime_env"`
	// Node and Process are IDs. One that has not started has neither.
	Node    string `json:"node_id"`
	Process int    `json:"pid"`
}

const (
	// SupervisorNamespace has the actors that Ray's jobs are.
	SupervisorNamespace = "SUPERVISOR_ACTOR_RAY_NAMESPACE"
	// ServeNamespace has all of Ray Serve's.
	ServeNamespace = "serve"
)

var sharedNamespaces = []string{
	SupervisorNamespace, "AutoscalingCoordinator", "AutoscalingRequester", "ActorLocationTracker", "ray.dataset", "llm_batch_telemetry",
	"llm_serve_telemetry",
}

// Shared reports whether the actor is one that Ray or a library of its keeps for all jobs, under the first job's ID.
func (a Actor) Shared() bool {
	return strings.HasPrefix(a.Namespace, "_") || slices.Contains(sharedNamespaces, a.Namespace)
}

// Hook is what the node agent's field of a runtime environment says about whose it is.
type Hook struct {
	Job string `json:"job"`
	Run string `json:"run"`
}

// Hook is empty for an actor that is no step's.
func (a Actor) Hook() Hook {
	var environment struct {
		Hook Hook `json:"rayshare"`
	}
	// An actor without a runtime environment has no such text.
	_ = json.Unmarshal([]byte(a.Environment), &environment)
	return environment.Hook
}

// Task is a call of a remote function.
type Task struct {
	ID        string    `json:"task_id"`
	Name      string    `json:"name"`
	Type      string    `json:"type"`
	Driver    string    `json:"job_id"`
	Resources Resources `json:"required_resources"`
	// These are IDs.
	Node   string `json:"node_id"`
	Actor  string `json:"actor_id"`
	Parent string `json:"parent_task_id"`
}

// PlacementGroup is a reservation of resources.
type PlacementGroup struct {
	ID       string `json:"placement_group_id"`
	State    string `json:"state"`
	Name     string `json:"name"`
	Driver   string `json:"creator_job_id"`
	Detached bool   `json:"is_detached"`
	Bundles  []struct {
		Resources Resources `json:"unit_resources"`
		Node      string    `json:"node_id"`
	} `json:"bundles"`
}

// filter is a key, = or !=, and a value. One without a value is left out.
type filter [3]string

func list[T any](ctx context.Context, c Client, kind string, limit int, filters ...filter) ([]T, error) {
	items, _, err := listSome[T](ctx, c, kind, limit, filters...)
	return items, err
}

// listSome also reports whether Ray has looked at only some items, which it cuts off before it applies most filters.
func listSome[T any](ctx context.Context, c Client, kind string, limit int, filters ...filter) (items []T, cut bool, err error) {
	query := url.Values{"detail": {"true"}, "limit": {strconv.Itoa(limit)}}
	for _, f := range filters {
		if f[2] != "" {
			query.Add("filter_keys", f[0])
			query.Add("filter_predicates", f[1])
			query.Add("filter_values", f[2])
		}
	}
	var reply stateReply[struct {
		Result []T `json:"result"`
		Total  int `json:"total"`
	}]
	err = c.call(ctx, callTimeout, http.MethodGet, "/api/v0/"+kind+"?"+query.Encode(), nil, &reply)
	return reply.Data.Result.Result, reply.Data.Result.Total > maxItems, err
}

// Nodes returns the nodes that are alive.
func (c Client) Nodes(ctx context.Context) ([]Node, error) {
	return list[Node](ctx, c, "nodes", maxItems, filter{"state", "=", "ALIVE"})
}

// Actors returns the actors that are not dead: those of one driver, or with "" of all.
func (c Client) Actors(ctx context.Context, driver string) ([]Actor, error) {
	return list[Actor](ctx, c, "actors", maxItems, filter{"state", "!=", "DEAD"}, filter{"job_id", "=", driver})
}

// AllActors is Actors for all drivers, and misses none however many have died.
func (c Client) AllActors(ctx context.Context) ([]Actor, error) {
	actors, cut, err := listSome[Actor](ctx, c, "actors", maxItems, filter{"state", "!=", "DEAD"})
	// Ray applies this filter first. In this order, an actor that moves on meanwhile is found in its next state.
	for _, state := range []string{"DEPENDENCIES_UNREADY", "PENDING_CREATION", "ALIVE", "RESTARTING", "ALIVE"} {
		if cut && err == nil {
			var some []Actor
			some, err = list[Actor](ctx, c, "actors", maxItems, filter{"state", "=", state})
			actors = append(actors, some...)
		}
	}
	return actors, err
}

// PlacementGroups returns the groups that have not been removed: those of one driver, or with "" of all.
func (c Client) PlacementGroups(ctx context.Context, driver string) ([]PlacementGroup, error) {
	return list[PlacementGroup](ctx, c, "placement_groups", maxItems, filter{"state", "!=", "REMOVED"}, filter{"creator_job_id", "=", driver})
}

// AllPlacementGroups is PlacementGroups for all drivers. It reports whether Ray has had too many to look at them all.
func (c Client) AllPlacementGroups(ctx context.Context) (groups []PlacementGroup, cut bool, err error) {
	return listSome[PlacementGroup](ctx, c, "placement_groups", maxItems, filter{"state", "!=", "REMOVED"})
}

// Tasks returns some thousands of the tasks that are in a state.
func (c Client) Tasks(ctx context.Context, state string) ([]Task, error) {
	return list[Task](ctx, c, "tasks", maxTasks, filter{"state", "=", state})
}

// Room is how much of something there is, in bytes.
type Room struct {
	Total float64 `json:"total"`
	Free  float64 `json:"free"`
}

// Raylet is the main process of a node.
type Raylet struct {
	Node  string `json:"nodeId"`
	Host  string `json:"nodeManagerAddress"`
	Port  int    `json:"nodeManagerPort"`
	Head  bool   `json:"isHeadNode"`
	State string `json:"state"`
}

// Address is where it takes calls.
func (r Raylet) Address() string { return net.JoinHostPort(r.Host, strconv.Itoa(r.Port)) }

// summary is what a node's agent has last reported.
type summary struct {
	// Memory begins with the total and what is free.
	Memory []float64       `json:"mem"`
	Disks  map[string]Room `json:"disk"`
	Raylet Raylet          `json:"raylet"`
}

// summaries returns those of the nodes that are alive.
func (c Client) summaries(ctx context.Context) ([]summary, error) {
	var reply struct {
		Data struct {
			Summary []summary `json:"summary"`
		} `json:"data"`
	}
	err := c.call(ctx, callTimeout, http.MethodGet, "/nodes?view=summary", nil, &reply)
	return slices.DeleteFunc(reply.Data.Summary, func(node summary) bool { return node.Raylet.State != "ALIVE" }), err
}

// Raylets returns those that are alive.
func (c Client) Raylets(ctx context.Context) (raylets []Raylet, err error) {
	nodes, err := c.summaries(ctx)
	for _, node := range nodes {
		raylets = append(raylets, node.Raylet)
	}
	return raylets, err
}

// HeadRoom returns the head's memory and its disks by their folders, as its agent has last reported them.
// In a pod, Ray makes up a disk of one byte unless RAY_DASHBOARD_ENABLE_K8S_DISK_USAGE is set.
func (c Client) HeadRoom(ctx context.Context) (memory Room, disks map[string]Room, err error) {
	nodes, err := c.summaries(ctx)
	for _, node := range nodes {
		if node.Raylet.Head && len(node.Memory) > 1 {
			return Room{Total: node.Memory[0], Free: node.Memory[1]}, node.Disks, nil
		}
	}
	return memory, nil, cmp.Or(err, errors.New("the head has not reported yet"))
}

// stateReply is the envelope of the state API's answers.
type stateReply[T any] struct {
	Data struct {
		Result T `json:"result"`
	} `json:"data"`
}
