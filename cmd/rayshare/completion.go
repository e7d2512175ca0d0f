package main

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// adaptToKubectl serves the two names under which kubectl calls a plugin: to run it, and to complete its arguments.
func adaptToKubectl(root *cobra.Command, argv []string) {
	switch filepath.Base(argv[0]) {
	case "kubectl-rayshare":
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl rayshare"}
	case "kubectl_complete-rayshare":
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, argv[1:]...))
	}
}

func completeFlags(root *cobra.Command) {
	for _, command := range root.Commands() {
		for flag, complete := range map[string]cobra.CompletionFunc{
			"namespace": completeNames(corev1.SchemeGroupVersion.WithKind("NamespaceList")),
			"context":   completeContexts,
			"output":    cobra.FixedCompletions([]string{"json", "yaml"}, cobra.ShellCompDirectiveNoFileComp),
		} {
			// This fails only for a command that lacks the flag.
			_ = command.RegisterFlagCompletionFunc(flag, complete)
		}
	}
}

func completeContexts(command *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = command.Flag("kubeconfig").Value.String()
	config, err := rules.Load()
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	return slices.Sorted(maps.Keys(config.Contexts)), cobra.ShellCompDirectiveNoFileComp
}

func completeNames(kind schema.GroupVersionKind, options ...client.ListOption) cobra.CompletionFunc {
	return func(command *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(command.Context(), 5*time.Second)
		defer cancel()
		kubernetes, list := kubeFlags{}, &metav1.PartialObjectMetadataList{}
		kubernetes.addTo(new(pflag.FlagSet))
		// This fails only for the command's other flags.
		command.Flags().Visit(func(flag *pflag.Flag) { _ = kubernetes.set.Set(flag.Name, flag.Value.String()) })
		list.SetGroupVersionKind(kind)
		t, err := kubernetes.connect()
		if err != nil || t.List(ctx, list, append([]client.ListOption{client.InNamespace(t.Namespace)}, options...)...) != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		var names []string
		for i := range list.Items {
			names = append(names, list.Items[i].Name)
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}
