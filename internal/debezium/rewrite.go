package debezium

import (
	"path"
	"regexp"
	"slices"

	"mvdan.cc/sh/v3/syntax"
)

// This file notices a script that treats the connector's JSON as a template, so that curl sends something else.

var (
	textTools = []string{"envsubst", "sed", "awk", "perl", "tr", "jq", "yq"}
	// selection matches an argument with which jq only picks or formats: a flag, a path or a file.
	selection = regexp.MustCompile(`^[\w./-]*$`)
)

// rewriterOf names what changes the body before curl gets it, or returns "". It follows the body through pipes, variables and files.
func rewriterOf(script *syntax.File, body *syntax.Word) string {
	holders := map[string]bool{}
	isBody := func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.ParamExp:
			return node.Param != nil && holders["$"+node.Param.Value]
		case *syntax.Word:
			return node == body || holders[textOf(node)]
		}
		return false
	}
	// What comes out of curl is the worker's answer.
	yieldsBody := func(node syntax.Node) bool {
		return contains(node, isBody) && !contains(node, func(node syntax.Node) bool { return commandName(node) == "curl" })
	}
	for node := range syntax.Preorder(script) {
		switch node := node.(type) {
		case *syntax.Assign:
			if node.Name != nil && yieldsBody(node) {
				holders["$"+node.Name.Value] = true
			}
		case *syntax.ParamExp:
			if node.Repl != nil && isBody(node) {
				return "${…/…/…}"
			}
		case *syntax.BinaryCmd:
			if tool := textTool(node.Y); tool != "" && node.Op == syntax.Pipe && yieldsBody(node.X) {
				return tool
			}
		case *syntax.Stmt:
			call, isCall := node.Cmd.(*syntax.CallExpr)
			if !isCall || !yieldsBody(node) {
				continue
			}
			if tool := textTool(node); tool != "" {
				return tool
			}
			if commandName(call) == "read" {
				holders["$"+call.Args[len(call.Args)-1].Lit()] = true
			}
			for _, redirect := range node.Redirs {
				if file := textOf(redirect.Word); redirect.Op == syntax.RdrOut && file != "/dev/null" {
					holders[file] = true
				}
			}
		}
	}
	return ""
}

// textTool returns the statement's command if that changes text.
func textTool(statement *syntax.Stmt) string {
	call, isCall := statement.Cmd.(*syntax.CallExpr)
	if !isCall {
		return ""
	}
	name := commandName(call)
	computes := func(arg *syntax.Word) bool { return !selection.MatchString(textOf(arg)) }
	if !slices.Contains(textTools, name) || name == "jq" && !slices.ContainsFunc(call.Args, computes) {
		return ""
	}
	return name
}

func textOf(word *syntax.Word) string { return variables(nil).wordText(word.Parts, bareEscape) }

func commandName(node syntax.Node) string {
	if call, isCall := node.(*syntax.CallExpr); isCall && len(call.Args) > 0 && call.Args[0].Lit() != "" {
		return path.Base(call.Args[0].Lit())
	}
	return ""
}

func contains(root syntax.Node, matches func(syntax.Node) bool) bool {
	for node := range syntax.Preorder(root) {
		if matches(node) {
			return true
		}
	}
	return false
}
