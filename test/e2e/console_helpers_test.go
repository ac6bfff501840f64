//go:build servers

package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// startConsole returns the link that cdcrelay ui prints.
func startConsole(r *Rig, flags ...string) (console *Process, link string) {
	r.T.Helper()
	console = r.Start(append([]string{"ui"}, flags...)...)
	console.WaitOutput("the console's link", func() bool { return strings.HasSuffix(console.Stdout(), "\n") })
	return console, strings.TrimSpace(console.Stdout())
}

// browser is one tab of headless Chromium. Its methods end the test when they fail.
type browser struct {
	t   testing.TB
	tab context.Context
}

func startBrowser(t testing.TB) browser {
	t.Helper()
	profile, remove, err := stack.TempDir("chromium")
	Must(t, err)
	t.Cleanup(remove)
	allocator, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.UserDataDir(profile), chromedp.WindowSize(1200, 900), chromedp.WSURLReadTimeout(Patience),
		chromedp.Flag("disable-gpu", true), chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	t.Cleanup(stop)
	tab, closeTab := chromedp.NewContext(allocator)
	t.Cleanup(closeTab)
	Must(t, chromedp.Do(tab))
	return browser{t, tab}
}

func browserRun[T any](b browser, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.tab, Patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	Must(b.t, err)
	return result
}

// load waits for the page that the steps lead to, and returns its HTTP status.
func (b browser) load(steps ...chromedp.Action[chromedp.Void]) int {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.tab, Patience)
	defer cancel()
	response, err := chromedp.RunResponse(ctx, steps...)
	Must(b.t, err)
	return int(response.Status)
}

func (b browser) open(link string) int {
	b.t.Helper()
	return b.load(chromedp.Navigate(link))
}

// tabTo presses Tab until the focus is on a control whose label or text starts with name.
func (b browser) tabTo(name string) {
	b.t.Helper()
	var passed []string
	for range 60 {
		browserRun(b, chromedp.KeyEvent(kb.Tab))
		focused := browserRun(b, chromedp.Evaluate[string](
			`(e => e === document.body ? "" : e.ariaLabel ?? e.innerText)(document.activeElement)`))
		if strings.HasPrefix(focused, name) {
			return
		}
		passed = append(passed, focused)
	}
	b.t.Fatalf("Tab reaches %q, and not %q", slices.Compact(slices.Sorted(slices.Values(passed))), name)
}

// press follows a link or a button, by keyboard.
func (b browser) press(name string) int {
	b.t.Helper()
	b.tabTo(name)
	return b.load(chromedp.KeyEvent(kb.Enter))
}

func (b browser) tick(id string) {
	b.t.Helper()
	b.tabTo("Select " + id)
	browserRun(b, chromedp.KeyEvent(" "))
}

func (b browser) lookUp(id string) {
	b.t.Helper()
	b.tabTo("Event id")
	b.load(chromedp.KeyEvent(id + kb.Enter))
}

// see waits, without reloading, until the page shows each text.
func (b browser) see(texts ...string) {
	b.t.Helper()
	var page string
	defer func() {
		if b.t.Failed() {
			b.t.Logf("the page shows:\n%s", page)
		}
	}()
	Eventually(b.t, fmt.Sprintf("the page shows %q", texts), func() bool {
		page = strings.Join(strings.Fields(browserRun(b, chromedp.Evaluate[string](`document.body.innerText`))), " ")
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(page, text) })
	})
}

func (b browser) wantNone(selector string) {
	b.t.Helper()
	if found := browserRun(b, chromedp.Evaluate[string](fmt.Sprintf(`document.querySelector(%q)?.outerHTML ?? ""`, selector))); found != "" {
		b.t.Errorf("the page has %s", found)
	}
}
