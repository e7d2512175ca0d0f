// Package cli holds the commands for people, apart from their flags.
package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/pflag"
	"sigs.k8s.io/yaml"
)

// Format is the value of -o. Its zero value is text for people.
type Format string

var _ pflag.Value = (*Format)(nil)

// AddTo adds the flag -o.
func (f *Format) AddTo(flags *pflag.FlagSet) { flags.VarP(f, "output", "o", "output format") }

func (f *Format) String() string { return string(*f) }

// Type implements pflag.Value.
func (f *Format) Type() string { return "json|yaml" }

// Set implements pflag.Value.
func (f *Format) Set(value string) error {
	if value != "json" && value != "yaml" {
		return errors.New("must be json or yaml")
	}
	*f = Format(value)
	return nil
}

// printData writes value for programs.
func printData[T any](out io.Writer, format Format, value T) error {
	if format == "json" {
		encoder := json.NewEncoder(out)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	}
	text, err := yaml.Marshal(value)
	if err == nil {
		_, err = out.Write(text)
	}
	return err
}

func printTable(out io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		if _, err := fmt.Fprintln(table, strings.ReplaceAll(strings.Join(row, "\t"), "\n", "; ")); err != nil {
			return err
		}
	}
	return table.Flush()
}
