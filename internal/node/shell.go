package node

import (
	"regexp"
	"slices"
	"strings"
)

var (
	shellName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	// bashOwns are the variables that bash lets nobody set.
	bashOwns = []string{"BASHOPTS", "BASH_VERSINFO", "EUID", "PPID", "SHELLOPTS", "UID"}
)

// ValidName reports whether a job can have a variable of this name. Ray starts its processes through a shell.
func ValidName(name string) bool {
	return shellName.MatchString(name) && !slices.Contains(bashOwns, name)
}

// ShellQuote makes one word of any bytes but NUL, also of those that are no text.
func ShellQuote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
