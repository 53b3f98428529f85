-- Answers a question from a folder of documents: a plan, workers side by side, and a judge.
--   moonpool run examples/research.lua "Why did we drop MySQL?" --workspace notes --read-only
local mp = require "moonpool"
local task = require "moonpool.task"

local PLAN = { { "questions", "array", items = "string", minItems = 1, maxItems = 6 } }

local worker = mp.agent {
  name = "worker",
  prompt = "Answer from the files in /workspace alone, and name the file behind each fact.",
  tools = { mp.tools.shell() },
  sees_current_folder = true,
  max_cost = 0.10,
}

local judge = mp.agent {
  name = "judge",
  prompt = "Judge whether the findings support every claim of the report.",
  output = { { "problems", "array", "Empty if they do.", items = "string" } },
}

return mp.agent {
  description = "Researches a question in a folder of documents.",
  prompt = "You lead a research team. Claim only what it has found, and say what is missing.",
  max_cost = 1.00, -- For the workers and the judge too.
  loop = function(run)
    local plan = run:ask("Split that into questions to research apart.", { output = PLAN }).value
    local jobs = {}
    for index, question in ipairs(plan.questions) do
      jobs[index] = function()
        local answer, problem = run:delegate(worker, question)
        return ("## %s\n%s"):format(question, answer or ("Not found out: " .. problem))
      end
    end
    local findings = table.concat(task.all(jobs, { limit = 3 }), "\n\n")

    local report = run:ask("Write the report from these findings.\n\n" .. findings).text
    local _, verdict = assert(run:delegate(judge, { findings = findings, report = report }))
    if #verdict.problems == 0 then
      return report
    end
    local faults = table.concat(verdict.problems, "\n")
    return run:ask("Write it again without these faults:\n" .. faults).text
  end,
}
