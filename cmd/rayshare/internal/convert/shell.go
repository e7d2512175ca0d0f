package convert

import (
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"mvdan.cc/sh/v3/syntax"

	"github.com/rayshare/rayshare/argo"
	"github.com/rayshare/rayshare/internal/strict/yamlnode"
)

// maxShellText is above any entrypoint that a step takes. It keeps the parser's recursion in bounds.
const maxShellText = 128 << 10

// submitterActsOn reports whether KubeRay's submitter, which pastes an entrypoint into a bash
// script, did more with it than hand it to Ray.
func submitterActsOn(entrypoint string) bool {
	if len(entrypoint) > maxShellText {
		return false
	}
	script, err := syntax.NewParser().Parse(strings.NewReader(argo.Parameter.ReplaceAllString(entrypoint, "parameter")), "")
	if err != nil || len(script.Stmts) > 1 {
		return true
	}
	acts := false
	syntax.Walk(script, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.Stmt:
			_, isCall := node.Cmd.(*syntax.CallExpr)
			acts = acts || !isCall || node.Background || len(node.Redirs) > 0
		case *syntax.ParamExp, *syntax.CmdSubst, *syntax.ArithmExp, *syntax.ProcSubst:
			acts = true
		}
		return !acts
	})
	return acts
}

// expansion matches what bash expands between double quotes, where KubeRay puts the runtime environment.
var expansion = regexp.MustCompile("\\$\\{?[A-Za-z_]\\w*\\}?|\\$\\(|`")

// expansionsIn returns the variables and the starts of commands in a value, each once.
func expansionsIn(value *yaml.Node) []string {
	var found []string
	yamlnode.Walk(value, func(node *yaml.Node) bool {
		found = append(found, expansion.FindAllString(node.Value, -1)...)
		return true
	})
	slices.Sort(found)
	// This one is Ray's own, and works in a step.
	return slices.DeleteFunc(slices.Compact(found), func(text string) bool {
		return strings.Contains(text, "RAY_RUNTIME_ENV_CREATE_WORKING_DIR")
	})
}
