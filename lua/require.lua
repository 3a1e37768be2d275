-- Redis has no `require`. Every other file is appended to this one as an entry of `sources`.
local loaded, sources = {} -- luacheck: ignore 221

local function require(name) -- luacheck: ignore 211
  local module = loaded[name]
  if not module then
    module = sources[name]()
    loaded[name] = module
  end
  return module
end
