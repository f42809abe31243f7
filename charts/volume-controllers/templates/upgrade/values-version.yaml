{{- /*
--reuse-values replaces this chart's defaults with an older chart's, which would then pass for your own choices.
Helm renders the deepest folders first, in reverse order, so this fails before another template trips over a missing key.
*/}}
{{- if lt (int .Values.valuesVersion) 2 }}
{{- fail "these values hold an older chart's defaults, such as a force-detach timeout for every driver: upgrade with --reset-then-reuse-values instead of --reuse-values" }}
{{- end }}
