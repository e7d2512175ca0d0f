//go:build !linux

package replica

import "errors"

func openEvents() int { return -1 }

func closeEvents(int) {}

func addWatch(int, string) (int, error) { return 0, errors.ErrUnsupported }

func removeWatch(int, int) {}

func readEvents(int, []byte, func(event)) {}

func surelyClosed(string) bool { return false }
