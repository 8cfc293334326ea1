<?xml version="1.0"?>
<ruleset name="cronce">
  <rule ref="PSR12"/>
  <rule ref="Generic.PHP.RequireStrictTypes"/>
  <rule ref="Generic.PHP.NoSilencedErrors"/>
  <rule ref="Generic.PHP.DeprecatedFunctions"/>
  <rule ref="Generic.CodeAnalysis.EmptyStatement"/>
  <rule ref="Generic.CodeAnalysis.UnusedFunctionParameter"/>
</ruleset>
