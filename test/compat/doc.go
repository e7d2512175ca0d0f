// Package compat has a test file for each release, which compiles only while all of that release's exported names do.
package compat
