//go:build !linux

package listing

import "time"

func bornAt(string) time.Time { return time.Time{} }

func overlaidAt(string) time.Time { return time.Time{} }
